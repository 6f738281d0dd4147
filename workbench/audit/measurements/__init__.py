"""The work of an audit's steps: fitting a defence, buying as a customer, and stealing a copy."""
