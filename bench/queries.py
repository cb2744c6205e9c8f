"""The everyday jobs as SQL, for the peers. A table is named after its file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    # In the order of the job's arguments.
    inputs: list[str]
    sql: str
    # Present if the rows are saved as Parquet.
    partition_by: list[str] | None = None


def _tables(names: str) -> list[str]:
    return [f"tpch/{name}.parquet" for name in names.split()]


REVENUE = "l_extendedprice * (1 - l_discount)"
# Each peer replaces it with its own way to make a row of each word of `line`.
WORDS = "WORDS_OF_LINE"

# Averages and shares are taken of floats, since each engine rounds a decimal quotient its own way.
QUERIES = {
    "tpch-1": Query(
        _tables("lineitem"),
        f"""select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
                   sum({REVENUE}), sum({REVENUE} * (1 + l_tax)),
                   avg(cast(l_quantity as double)), avg(cast(l_extendedprice as double)),
                   avg(cast(l_discount as double)), count(*)
            from lineitem where l_shipdate <= date '1998-09-02'
            group by 1, 2 order by 1, 2""",
    ),
    "tpch-4": Query(
        _tables("orders lineitem"),
        """select o_orderpriority, count(*) from orders
           where o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'
             and exists (select * from lineitem
                         where l_orderkey = o_orderkey and l_commitdate < l_receiptdate)
           group by 1 order by 1""",
    ),
    "tpch-5": Query(
        _tables("region nation customer supplier orders lineitem"),
        f"""select n_name, sum({REVENUE})
            from customer
            join orders on o_custkey = c_custkey
            join lineitem on l_orderkey = o_orderkey
            join supplier on s_suppkey = l_suppkey and s_nationkey = c_nationkey
            join nation on n_nationkey = s_nationkey
            join region on r_regionkey = n_regionkey
            where r_name = 'ASIA'
              and o_orderdate >= date '1994-01-01' and o_orderdate < date '1995-01-01'
            group by 1 order by 2 desc""",
    ),
    "tpch-10": Query(
        _tables("nation customer orders lineitem"),
        f"""select c_custkey, c_name, sum({REVENUE}), c_acctbal, n_name, c_address, c_phone,
                   c_comment
            from customer
            join orders on o_custkey = c_custkey
            join lineitem on l_orderkey = o_orderkey
            join nation on n_nationkey = c_nationkey
            where l_returnflag = 'R'
              and o_orderdate >= date '1993-10-01' and o_orderdate < date '1994-01-01'
            group by 1, 2, 4, 5, 6, 7, 8 order by 3 desc limit 20""",
    ),
    "tpch-12": Query(
        _tables("orders lineitem"),
        """select l_shipmode,
                  sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 else 0 end),
                  sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 0 else 1 end)
           from orders join lineitem on l_orderkey = o_orderkey
           where l_shipmode in ('MAIL', 'SHIP')
             and l_shipdate < l_commitdate and l_commitdate < l_receiptdate
             and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1995-01-01'
           group by 1 order by 1""",
    ),
    "tpch-13": Query(
        _tables("customer orders"),
        """select order_count, count(*)
           from (select c_custkey, count(o_orderkey) as order_count
                 from customer left join orders
                   on o_custkey = c_custkey and o_comment not like '%special%requests%'
                 group by 1) as counts
           group by 1 order by 2 desc, 1 desc""",
    ),
    "tpch-14": Query(
        _tables("part lineitem"),
        f"""select 100 * cast(sum(case when p_type like 'PROMO%' then {REVENUE} end) as double)
                       / cast(sum({REVENUE}) as double)
            from lineitem join part on p_partkey = l_partkey
            where l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-10-01'""",
    ),
    "tpch-19": Query(
        _tables("part lineitem"),
        f"""select coalesce(sum({REVENUE}), 0)
            from lineitem join part on p_partkey = l_partkey
            where l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON'
              and (p_brand = 'Brand#12' and l_quantity between 1 and 11
                     and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
                     and p_size between 1 and 5
                or p_brand = 'Brand#23' and l_quantity between 10 and 20
                     and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
                     and p_size between 1 and 10
                or p_brand = 'Brand#34' and l_quantity between 20 and 30
                     and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
                     and p_size between 1 and 15)""",
    ),
    "json-totals": Query(
        ["tpch/orders.jsonl"],
        """select o_clerk, o_orderpriority, sum(o_totalprice), count(*) from orders
           group by 1, 2 order by 3 desc limit 20""",
    ),
    "csv-to-parquet": Query(["tpch/orders.csv"], "select * from orders", []),
    "partition-parquet": Query(_tables("orders"), "select * from orders", ["o_orderpriority"]),
    "string-wordcount": Query(
        ["words.txt"],
        f"""select word, count(*) from (select {WORDS} as word from words) as split
            group by 1 order by 2 desc, 1 limit 10""",
    ),
}
