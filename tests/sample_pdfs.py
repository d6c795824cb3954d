"""Small PDFs written by hand, so that tests know where each word is."""

WIDTH, HEIGHT = 400, 300
LINES = ["Barn owls hunt voles at dusk", "Herons wait beside the river"]
# For each /Rotate, the transform that draws a page so that it is displayed upright.
_COUNTER_TURNS = {
    0: "1 0 0 1 0 0",
    90: f"0 1 -1 0 {HEIGHT} 0",
    180: f"-1 0 0 -1 {WIDTH} {HEIGHT}",
    270: f"0 -1 1 0 0 {WIDTH}",
}


def write_pdf(path, pages=(LINES,), *, drawn=0, rotate=0, encrypted=False):
    """Each page is a list of lines, in 20-point Courier (12 points a letter), from 20 points in and 50 down."""
    size = f"{HEIGHT} {WIDTH}" if drawn % 180 else f"{WIDTH} {HEIGHT}"
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding/WinAnsiEncoding>>",
    ]
    for lines in pages:
        shown = " ".join(f"({line}) Tj T*" for line in lines)
        content = f"{_COUNTER_TURNS[drawn]} cm BT /F 20 Tf 30 TL 20 {HEIGHT - 50} Td {shown} ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {size}]/Rotate {rotate}"
            f"/Resources<</Font<</F 3 0 R>>>>/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]" if encrypted else ""
    trailer = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{lock}>>\nstartxref\n{len(body)}\n%%EOF\n"
    path.write_bytes((body + table + trailer).encode("cp1252"))
    return path
