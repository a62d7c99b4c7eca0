pytest_plugins = ["tests.support.commands", "tests.support.postgres"]
