"""What tests of shared state have in common."""


async def listed(items):
    return [item async for item in items]
