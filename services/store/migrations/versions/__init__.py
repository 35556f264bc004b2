"""One file per revision, named NUMBER_description.py."""
