"""What changed in a suspect's objects: which field, from which value, when and by whom."""
