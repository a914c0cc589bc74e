"""How a call reaches a kernel. Nothing here knows any one operator."""
