"""The thief: it copies a served encoder or classifier, and knows the service only through HTTP."""
