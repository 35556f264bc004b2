"""The drawing types, their readers and writers, normalisation and limits. Imports no torch."""
