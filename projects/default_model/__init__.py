"""The commands behind the figures of the default model."""
