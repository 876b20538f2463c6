"""Makes the tables that tell the default model how words relate, and measures what they do."""
