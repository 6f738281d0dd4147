"""The keyed fingerprint, which the service adds to its answers and a copy learns with them.

    answer = z + strength · φ(x) · (amplitudes ∘ signs) · directions

Here z is the clean embedding of the image x. `docs/methods.md` explains the design. The terms are:

- **mark**: the term that is added to z. The record `Mark` holds all that is needed to compute it.
- **basis**: the features φ, the amplitudes and the directions. The owner commits to the basis
  before the arbitrator issues the key.
- **band**: one of four blocks of the amplitudes, each of which survives another kind of
  laundering. The *wide* band adds z's leading principal components along lesser directions, the
  *shear* adds each of those components to the larger ones, the *curved* band adds cosines of them
  along every direction, and the *narrow* band adds pixel statistics along five of z's quietest.
- **signs**: values of ±1 that are derived from the key, one for each amplitude above zero.
- **slot**: an account's number, by which a copy is traced without its name being known.
- **common signs**: the signs that all accounts share. They show that an encoder is a copy.
- **slot signs**: the signs that differ from slot to slot. They show whose answers were copied.

`draft` is the owner's entry point, `mark` is the service's, and `detection` is the arbitrator's.
"""
