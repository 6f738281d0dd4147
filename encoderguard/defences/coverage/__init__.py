"""The coverage defence: Bucks for Buckets (Dubiński et al., NeurIPS 2023).

Each embedding falls in a bucket, and an account's **coverage** is the share of the buckets that it
has filled. A **narrow** customer, who has one task, fills few of them, and a thief nearly all. Past
the **spared** share, which narrow customers stay within, an account's answers get growing noise.
"""
