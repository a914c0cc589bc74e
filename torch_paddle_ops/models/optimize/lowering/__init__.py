"""The back ends, each a few rules that give the matched products their layers."""
