"""A neck from outside the package. Importing registers it."""

from projects.custom_neck.linear_neck import LinearNeck

__all__ = ['LinearNeck']
