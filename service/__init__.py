"""The owner's embedding API: accounts, budgets and answers."""
