"""Training and measuring the step that splits a label map into objects."""
