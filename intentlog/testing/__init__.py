"""A pytest plugin: a real intentlog for your own tests, and a fresh workspace for each.

It has two halves, which may run in different Python environments. That of pytest needs only the
base install:

plugin       the options, the marker and the fixtures
environment  finds or makes an environment that has the `server` extra
remote       starts the other half there, and calls it over a `channel`
faults       what a test can break
settling     waits until the service has no work left

The service's half is a process. It needs the `server` extra, and no pytest:

supervisor   runs the rest, and answers the channel
servers      the stores, as local processes or in `containers`
service      `intentlog serve`
injector     causes the faults, mostly with a `proxy`
"""

pytest_plugins = ["intentlog.testing.plugin"]
