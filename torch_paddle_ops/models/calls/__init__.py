"""A model as torch calls: a torch.fx graph, with typed facts about each of its nodes.

translate/ makes the calls. assemble/, optimize/ and convert/ read and rewrite them.
"""
