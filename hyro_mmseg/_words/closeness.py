"""How close two words must be, as cosines of their text embeddings."""

# In SigLIP 2, once the mean word is taken from both. Raw embeddings all point alike.
TRANSLATES = 0.42
"""A foreign word means its nearest concept. One that the encoder cannot read stays below 0.4."""
RESEMBLES = 0.5
"""An English word that the tables lack is related to its nearest concept."""
TIE = 0.04
"""A broader concept that is within this of the nearest is taken in its place."""
TOO_CLOSE = 0.6
"""In the background, the word would take the pixels of a class."""

NEAR_TRAINED = 0.6
"""In the starter's MiniLM, 'kitten' and 'cat' have 0.79, 'rocket' and 'aeroplane' 0.5."""
