"""The dashboard's submissions. They are in the database, since a double click can reach two processes."""

from sqlalchemy import Connection, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.storage.tables import submissions

_SCOPE = {"/submissions"}  # No machine's name, so that forms hold up no mail.


class DatabaseLedger:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context

    async def claim(self, id: str) -> bool:
        def claim(db: Connection) -> bool:
            now = self._context.clock()
            is_recent = submissions.c.at.between(now - limits.REPEAT_LIFE, now + limits.REPEAT_LIFE)
            db.execute(delete(submissions).where(~is_recent))
            is_first = db.execute(select(submissions).filter_by(id=id)).first() is None
            if is_first:
                db.execute(insert(submissions).values(id=id, at=now))
            return is_first

        return await self._context.writer.write(claim, _SCOPE)

    async def result(self, id: str) -> bytes | None:
        query = select(submissions.c.result).filter_by(id=id)
        found: bytes | None = await self._context.writer.read(lambda db: db.scalar(query))
        return found

    async def settle(self, id: str, result: bytes | None) -> None:
        change = update(submissions).values(result=result) if result else delete(submissions)
        await self._context.writer.write(lambda db: db.execute(change.filter_by(id=id)), _SCOPE)
