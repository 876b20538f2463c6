"""The steps from a photo to its labels. ``docs/development.md`` shows them in one picture."""
