"""A worker answers one large query of 1 to 8 KB text rows through pandas, and then small ones."""

import sqlite3

import pandas as pd

QUERY = """with recursive n(i) as (select 1 union all select i + 1 from n where i < ?)
select i, hex(zeroblob(500 + i * 7919 % 3500)) as body from n"""


def run():
    database, summaries = sqlite3.connect(":memory:"), []
    for rows in (200, 100_000, 200, 200):
        table = pd.DataFrame(
            database.execute(QUERY, (rows,)).fetchall(), columns=["i", "body"], dtype=object
        )
        summaries.append(f"{table.body.map(len).sum():>2000}")
    return sum(map(int, summaries)), summaries
