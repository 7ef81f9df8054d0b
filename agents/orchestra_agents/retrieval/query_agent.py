"""The base class for agents that also accept a bare string, as their input's first field."""

from __future__ import annotations

from functools import cached_property
from typing import Annotated, Any, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, WrapValidator

from orchestra_agents.agent import Agent

Query = TypeVar("Query", bound=BaseModel)
Out = TypeVar("Out")


class QueryAgent(Agent[Query | str, Out]):
    query_type: type[Query]

    @cached_property
    def input_adapter(self) -> TypeAdapter[Query | str]:
        # A plain union would report every fault twice, once for each of its members.
        def validate(data: object, _: object) -> Query:
            first = next(iter(self.query_type.model_fields))
            return self.query_type.model_validate({first: data} if isinstance(data, str) else data)

        either: Any = self.query_type | str
        return TypeAdapter(Annotated[either, WrapValidator(validate)])

    def parse(self, data: object) -> Query:
        return cast(Query, super().parse(data))
