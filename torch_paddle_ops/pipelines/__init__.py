"""From a picture to an answer. Only `_api` imports without the extra `[pipelines]`."""
