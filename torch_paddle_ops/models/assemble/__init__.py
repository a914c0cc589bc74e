"""From torch calls to a module: its layers, their names, and the source of its forward."""
