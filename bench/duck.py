"""DuckDB as a peer, in a process of its own. It speaks as spark/Peer.scala does."""

import json
import sys
import time
from pathlib import Path

import duckdb

LINES = """read_csv($1, columns = {line: varchar}, header = false, auto_detect = false,
                    delim = '\t', quote = '', escape = '')"""
QUERIES = {
    "wordcount": f"""
        select word, count(*) as n
        from (select unnest(string_split(line, ' ')) as word from {LINES})
        group by word order by n desc, word limit 10""",
    "sort": f"""
        copy (select line from {LINES} order by left(line, 10))
        to ($2 || '/part-00000') (format csv, header false, quote '', escape '')""",
    "join": """
        select region, sum(cents)
        from read_csv($1) join read_csv($2) using (customer_id)
        group by region order by region""",
}


def main() -> None:
    threads, scratch = sys.argv[1:]
    database = duckdb.connect(config={"threads": threads, "temp_directory": scratch})
    database.execute("set enable_progress_bar = false")
    for line in sys.stdin:
        name, *args = json.loads(line)
        if name == "sort":
            Path(args[1]).mkdir()
        start = time.perf_counter()
        rows = database.execute(QUERIES[name], args).fetchall()
        print(json.dumps({"seconds": time.perf_counter() - start, "rows": rows}), flush=True)


if __name__ == "__main__":
    main()
