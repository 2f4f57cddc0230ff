"""The knowledge graph: its filters, and one id space for items and entities."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recframe.data.arrays import occurs
from recframe.data.prepare.arrow import strings
from recframe.data.prepare.encode import renumber
from recframe.data.prepare.filters import is_first, prune
from recframe.data.prepare.tables import Data, num_rows

INTERACTS = "[UI-Relation]"


def filter_graph(data: Data) -> None:
    spec, link = data.spec, data.tables["link"]
    if not spec.benchmark_filename:
        entities = [spec.HEAD_ENTITY_ID_FIELD, spec.TAIL_ENTITY_ID_FIELD]
        limits = [(entities, spec.entity_kg_num_interval), ([spec.RELATION_ID_FIELD], spec.relation_kg_num_interval)]
        prune(data, "kg", limits, "triples")
    data.keep("link", is_first(link[data.iid].values[::-1])[::-1], "the item is linked again below", logging.WARNING)
    _drop_loose_links(data)
    if not spec.benchmark_filename:
        is_linked = occurs(link[data.iid].values, data.size(data.iid))
        data.keep("inter", is_linked[data.items], "the item has no link to an entity of the graph", logging.WARNING)
        _drop_loose_links(data)  # those rows may have been the last to name an item, in an alias


def _drop_loose_links(data: Data) -> None:
    for field in (data.iid, data.spec.ENTITY_ID_FIELD):
        known = [cells.values for suffix, cells in data.columns_of(data.space_of[field]) if suffix != "link"]
        is_known = occurs(np.concatenate(known), data.size(field))
        data.keep("link", is_known[data.tables["link"][field].values], f"{field} occurs in no other file")


def merge_items_and_entities(data: Data) -> None:
    """Unlinked items come first, then linked items, whose entities take their ids, then the other entities."""
    link, space = data.tables["link"], data.spec.HEAD_ENTITY_ID_FIELD
    is_linked = occurs(link[data.iid].values, data.size(data.iid))
    renumber(data, data.iid, np.argsort(is_linked, kind="stable"))

    items, entities = link[data.iid].values, link[data.spec.ENTITY_ID_FIELD].values
    owns = is_first(entities[::-1])[::-1]  # of several items that link to one entity, the last takes it
    item_num, entity_num = data.size(data.iid), data.size(space)
    others = np.flatnonzero(~occurs(entities, entity_num))[1:]
    # Codes from entity_num on stand for the items, which lend their tokens to the ids that no entity takes.
    order = np.concatenate([np.arange(entity_num, entity_num + item_num), others])
    order[items[owns]] = entities[owns]
    data.tokens[space] = pa.concat_arrays([data.tokens[space], data.tokens[data.iid]])
    renumber(data, space, order)


def add_relations(data: Data) -> None:
    """The reverse of each triple if asked for, and a last relation for the edges between users and items."""
    spec, graph = data.spec, data.tables["kg"]
    head, relation, tail = spec.HEAD_ENTITY_ID_FIELD, spec.RELATION_ID_FIELD, spec.TAIL_ENTITY_ID_FIELD
    tokens = [data.tokens[relation]]
    if spec.kg_reverse_r:
        size, forward = num_rows(graph), tokens[0][1:]
        data.reorder("kg", np.tile(np.arange(size), 2))
        heads, tails = graph[head].values, graph[tail].values
        heads[size:], tails[size:] = tails[:size], heads[:size]
        graph[relation].values[size:] += len(forward)
        tokens.append(pc.binary_join_element_wise(forward, *strings(["_r", ""])))
    data.tokens[relation] = pa.concat_arrays([*tokens, strings([INTERACTS])])
