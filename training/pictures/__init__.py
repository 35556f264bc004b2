"""Training of models that classify pictures of sketches."""
