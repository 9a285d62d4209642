"""The export and the import of a workspace in the crash matrix."""

from io import BytesIO

from intentlog.features.transfer.exporter import export_workspace
from intentlog.features.transfer.importer import import_workspace
from tests.faults.operations import Operation
from tests.features.transfer.support import export, load, records_of


class ImportWorkspace(Operation):
    exported = None  # The episode and the file, which every case can share.

    async def arrange(self):
        if not self.exported:
            episode = await self.deployment.new_episode(b"walrus")
            ImportWorkspace.exported = episode, await export(self.deployment)
            await self.deployment.wipe()
        self.episode, self.data = self.exported

    async def act(self, stores, search):
        await import_workspace(stores, BytesIO(self.data), "test")

    async def interrupted(self):
        complete = await self.deployment.value("SELECT count(completed_at) FROM intentlog.imports")
        assert await self.deployment.value("SELECT count(*) FROM intentlog.episodes") == complete

    async def rerun(self):
        await load(self.deployment, self.data, "test")

    async def verify(self):
        assert await self.deployment.contents(self.episode) == [b"walrus"]
        assert (await self.deployment.everything_in_s3()).count(b"walrus") == 1
        assert await self.deployment.find("walrus") == ["walrus"]


class ExportWorkspace(Operation):
    """It changes nothing, and a file that has its last line has all the others."""

    async def arrange(self):
        self.episode, self.file = await self.deployment.new_episode(b"walrus"), BytesIO()

    async def act(self, stores, search):
        await export_workspace(stores, "test", self.file)

    async def verify(self):
        written, whole = records_of(self.file.getvalue()), records_of(await export(self.deployment))
        assert written[1:] == whole[1 : max(len(written), 1)]
        assert await self.deployment.contents(self.episode) == [b"walrus"]


TRANSFER_OPERATIONS = [ImportWorkspace, ExportWorkspace]
