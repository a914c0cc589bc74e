import importlib.util

# An environment without the extra `[pipelines]` has only the test of what it then says.
if not importlib.util.find_spec("cv2"):
    collect_ignore_glob = ["*.py"]
