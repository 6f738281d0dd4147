"""The steps that turn the encoder's embeddings into a customer's answers.

On /v1/embeddings they are the adapter, the fingerprint and the defences, in that order. On
/v1/classify they are the classifier's head, the transition matrix and the defences.
"""
