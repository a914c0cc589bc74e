"""From the files of an exported model to a Graph, and to its weights."""
