"""All that knows about words: from the classes that a user names to a query for the model."""
