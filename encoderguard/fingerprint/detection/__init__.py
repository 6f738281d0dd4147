"""Finding a fingerprint in a suspect encoder, and tracing it to the accounts that were copied.

The parent package defines mark, basis, band, slot, and common and slot signs. The terms here are:

- **probe**: an image that the suspect is asked to embed, committed before the key exists. It has
  nothing to do with a linear probe.
- **reading**: a way to turn the suspect's answers to the probes into a statistic T(signs), which
  has mean 0 and variance 1 for random signs. It is large for the signs of a mark that was copied.
- **shadow**: the copy that a thief would have made of unmarked answers, on a public backbone. It
  predicts most of the error of a real copy on that backbone. The **panel** is those backbones.
- **decoy key**: a key that marked nothing. The decoys' statistics show what chance alone gives.

`read_suspect` computes the statistics from a suspect's outputs, without the key. Only then do
`find_mark` and `trace_slots` evaluate them at the key's signs. That order is why their p-values
hold for any suspect, probes and basis.
"""
