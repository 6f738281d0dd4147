"""EMMA (Wu et al., CVPR 2024): a change to answers that is learnt against a simulated thief.

An encoder gets an **adapter**, and a classifier a **transition matrix**. The paper's code is not
public, so this is a reconstruction. The simulated thief is the **surrogate**. The **leak** is how
much it learns from the changed answers, and the **harm** is what customers lose by them.

For each of the two, one module holds the stored record, `*_game` learns the change, and `*_search`
scales it to the cost that the owner allows. Both games run on the loop in `bilevel`.
"""
