"""Proves the dtype and the shape of each call's result, and which sizes depend on which.

A proof starts from what the model checks: its inputs and its weights. It never reads what the file
declares of another value. It holds for each call that returns, outside autocast. A floating
dtype stands for what the module has made of it, so float32 is bfloat16 after .bfloat16(). Past a
call that has no rule, nothing is proved.

propagate.py is the entry. shapes.py and dtypes.py have the rules.
"""
