"""Give a guest a data file, and collect the file that it writes."""

from fumehood import Policy, Sandbox

SALES = "region,amount\nnorth,120\nsouth,80\nnorth,45\n"

CODE = """
import collections, csv

totals = collections.Counter()
with open("sales.csv") as file:
    for row in csv.DictReader(file):
        totals[row["region"]] += int(row["amount"])

with open("totals.csv", "w") as file:
    csv.writer(file, lineterminator="\\n").writerows(totals.items())
"""

with Sandbox(Policy(disk="1M")) as box:
    box.put_file("sales.csv", SALES)
    result = box.run(CODE)
    print(result.status, box.list_files())
    print(box.get_file("totals.csv").decode(), end="")
