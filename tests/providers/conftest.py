from support.model_fixtures import each_model, model  # noqa: F401
