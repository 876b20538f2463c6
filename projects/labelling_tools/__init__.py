"""Our exports, opened by the tools that they are meant for."""
