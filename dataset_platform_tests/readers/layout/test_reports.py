"""Reports as people save them. Each loads its data rows, or is refused with a setting that makes it load them."""

import io
import re
from functools import partial

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.loading import small_files
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform_tests.workbooks import workbook

SALES = "2025-01-13,Lille,120.50\n2025-01-14,Arras,80.25\n2025-01-15,Nice,300.10\n"
TABLE = "day,city,amount\n" + SALES
TWO_TABLES = "# Users\nday,users\n0,5\n1,7\n\n# Visits\nday,new,visits\n0,3,4\n1,4,6\n2,1,9\n"
LEDGER = (
    "day,text,out,in,balance\n2020-01-01,Shop,,50,50\n2020-01-01,Shop,200,,-150\n2020-01-01,Pay,,500,350\n"
    "2020-01-01,Pay,,200,550\n2020-01-02,Pay,,150,700\n2020-01-02,Pay,500,,200\n2020-01-02,Pay,200,,0\n"
    "2020-01-02,Pay,,200,200\n"
)
STAFF = "name,role\nAnn,boss\nBob,cook\nCy,cook\nDi,clerk\n"
LONG = "".join(f"{number},shop {number % 7},{number % 89}.25\n" for number in range(1, 401))
SAP = "Werk;Material;Betrag\nA;Rad;1.200,50\nA;Öl;80,00-\n*;;1.120,50\nB;Rad;30,10\n*;;30,10\n**;;1.150,60\n"


def offered_choices(content):
    data = content.encode()
    with pytest.raises(Rejected) as rejection:
        list(formats.read_file(ByteSource("a.csv", partial(io.BytesIO, data), len(data), 1), Format()).chunks())
    return rejection.value.findings[0].choices


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "settings", "count"),
    [
        ("city,n\nLyon,40\nOslo,60\nEurope,100\n", {"skip_totals": True}, 2),
        ("city,n\nRome,0\nLeeds,2\nEurope,2\n", {"skip_totals": True}, 2),
        ("item,n\na,120.50\nb,80.25\nSubtotal,200.75\nVAT,40.15\nDue,240.90\n", {"skip_totals": False}, 5),
        ("Jo Rossi,Data Engineer\nDmitri Lee,Nurse\nCarla Lee,Cook\n", {"header": False}, 3),
        ("IBM,Armonk\n" + "Acme,Lyon\nGlobex,Amsterdam\nInitech,Pau\nHooli,Berlin\n", {"header": False}, 5),
        ("Ann,Product Manager\nBob,Cook\nCy,Nurse\n", {"header": False}, 3),
        ("city,temp\n,error\nLyon,12\nPau,15\n", {"header_rows": 1}, 3),
        ("name,n\nann,5\nbob,9\n\nMary Ann,absent\n", {"skip_footer": 1}, 2),
        ("Ann,Lyon\nBob,Nice\n", {"header": False}, 2),
        ("Ada\nGrace\nEdsger\n", {"header": False}, 3),
        ("name,city,role\nNom,Ville,Rôle\nAnn,Lyon,cook\n", {"header_rows": 2}, 1),
        (STAFF + "\nitem,color\nbolt,red\nnut,blue\n", {"table": 2}, 2),
        (STAFF + "Item,Color\nbolt,red\nnut,blue\n", {"table": 1}, 4),
        pytest.param(STAFF + "Ed,cook\n" * 300 + "\nPart,Hue\nbolt,red\nnut,blue\n", {"table": 2}, 2, id="far text"),
        ("city,n,m\nNorth,,\nLille,1,5\nArras,7,2\nSouth,,\nNice,3,9\n", {"skip_headings": True}, 3),
        ("city,n,m\nNorth\nLille,1,5\nArras,7,2\nSouth\nNice,3,9\n", {"skip_headings": True}, 3),
        ("qty,note\nNorth:,\n4,late\n5,\n3,\n7,ok\nSouth:,\n8,\n2,ok\n", {"skip_headings": True}, 6),
        ("day,city,amount\nJanuary,,\n" + SALES, {"skip_headings": True}, 3),
        ("Sales 2024\n" + TABLE + "\nSales 2025\n" + TABLE, {"skip_headings": True}, 6),
        ("area,n\nFrance,6512\nNord,1203\nSud,4301\nEst,1008\n", {"skip_totals": True}, 3),
        ("area,n\nNord,1203\nSud,4301\nEst,1008\nEnsemble,6512\n", {"skip_totals": True}, 3),
        ("area,n\nNord,1203\nSud,4301\nEst,1008\nEnsemble,6512\n", {"skip_footer": 1}, 3),
        (
            "area,city,n\nAll,,651\nN,Lille,121\nN,Arras,80\nN,,201\nS,Nice,300\nS,Pau,150\nS,,450\n",
            {"skip_totals": True},
            4,
        ),
        ("sex,area,n\nf,N,12\nf,S,31\nm,N,14\nm,S,20\nTotal,N,26\nTotal,S,51\n", {"skip_totals": True}, 4),
        ("Land;Zahl\nNord;12.345.678\nSüd;1.000.001\nOst;954.225\nBund;14.299.904\n", {"skip_totals": True}, 3),
        pytest.param(f"id,shop,amount\n{LONG}Ergebnis,,16794\n", {"skip_footer": 1}, 400, id="long total"),
        (TABLE + "\nPrinted by,admin,2025-02-01\n", {"skip_footer": 1}, 3),
        (TABLE + "Closing balance,,900.00\n", {"skip_footer": 1}, 3),
        ("type,name,n\nD,ann,5\nD,bob,9\nD,cy,7\nT,END,3\n", {"skip_footer": 1}, 3),
        ("name,city,n\nann,Lyon,5\nbob,Nice,9\nSource: our ERP,,\n", {"skip_footer": 1}, 2),
        ("Title,Index\nCode,XY12\nUnit,points\n2019,101\n2020,97\n2021,103\n", {"skip_rows": 3, "header": False}, 3),
        ("Name,Ann\nAccount,123\nday,amount\n2025-01-13,5\n2025-01-14,6\n", {"skip_rows": 2}, 2),
        ("id,Cycle?,Age\n,Response,Response\n101,Yes,30-44\n102,No,18-29\n", {"header_rows": 2}, 2),
        ("name,Which pets?,\n,Cat,Dog\nann,yes,no\nbob,no,no\n", {"header_rows": 2}, 2),
        ("StartDate,Q1,Q2\nStart Date,Why?,Age\n{id:1},{id:2},{id:3}\n2025-01-13,fun,31\n", {"header_rows": 3}, 1),
        ("area,Sales,Sales\n,2023,2024\nN,15,16\nS,17,18\n", {"header_rows": 2}, 2),
        ("ann@example.com,Ann\nbob@example.com,Bob\n", {"header": False}, 2),
        ("AB-123,Ann\nAB-124,Bob\nCD-200,Cy\n", {"header": False}, 3),
        ("Ann,Lyon,open\nBob,Lyon,closed\nCy,Nice,open\n", {"header": False}, 3),
        ("400.5,401.5,402.5\n0.1,0.2,0.3\n0.2,0.1,0.3\n", {"header": True}, 2),
        ("FR,Paris\nDE,Berlin\nIT,Rome\nES,Madrid\n", {"header": False}, 4),
        ("Ann,open\nBob,open\nCy,closed\n", {"header": False}, 3),
        ("Ann,open\nBob,late\nCy,done\n", {"header": False}, 3),
        ("Ann Lee,Paris\nBob Ray,Lyon\nCyril Fox,Berlin\nDi Ng,Rome\n", {"header": False}, 4),
        ("Leeds,12 High Street\nYork,3 Mill Lane\nHull,41 Park Road\n", {"header": False}, 3),
        ("KFZ,Sitz\nABG,Altenburg\nAIC,Aichach\nAUR,Aurich\n", {"header": True}, 3),
        ("site,flow\nstation,cfs\nLyon,5.5\nPau,6.1\n", {"header_rows": 2}, 2),
        ("day,shop,n\n2025-01-13,a,120\n2025-01-13,b,80\n2025-01-13,Tag,200\n", {"skip_totals": True}, 2),
        ("month,n\n2024-11,121\n2024-12,33\n2024,154\n2025-01,430\n2025-02,17\n2025,447\n", {"skip_totals": True}, 4),
        ("shop,n\nNorth,551\na,121\nb,430\nSouth,177\nc,102\nd,75\nGrand Total,728\n", {"skip_totals": True}, 4),
        ("area,n,age,rate\nN,1203,45,12.1\nS,4301,32,9.3\nE,1008,51,7.7\nLand,6512,37,9.6\n", {"skip_totals": True}, 3),
        ("area,n\nN,1203.4\nS,4301.3\nE,1008.4\nW,2210.4\nLand,8723.6\n", {"skip_totals": True}, 4),
        ("Land;Zahl;Alter\nN;12.345;41,5\nS;1.001;39,2\nO;954;44,1\nBund;14.300;41,6\n", {"skip_totals": True}, 3),
        ("Text;Betrag\na;1.200,00 EUR\nb;300,50 EUR\nc;10,25 EUR\nZusammen;1.510,75 EUR\n", {"skip_totals": True}, 3),
        ("item,n\na,CHF 1’200.00\nb,CHF 300.50\nc,CHF 10.25\nInsieme,CHF 1’510.75\n", {"skip_totals": True}, 3),
        ("qty,shop,n\n120,a,121\n340,b,33\n215,c,9\n675,,163\n", {"skip_totals": True}, 3),
        ("who,hours\na,7:30\nb,8:15\nc,6:00\nTotal,21:45\n", {"skip_footer": 1}, 3),
        (TABLE + "\n2025-01-01,,100.00\n2025-01-31,,600.85\n", {"skip_footer": 2}, 3),
        ("name,n,m\na,5,1\nb,7,2\nc,1,9\nitem,price,qty\nx,1.5,3\ny,2.5,4\n", {"table": 2}, 2),
        ("item,weight\nname,kg\na,5\nb,6\n", {"header_rows": 2}, 2),
        ("city,n\nLyon,5\nNice,6\nPau,2\nFrance,13\n", {"skip_totals": True}, 3),
        ("item,n\na,10\nb,20\nc,30\nEverything,60\n", {"skip_totals": True}, 3),
        ("name,n\na,15\nb,3\nAverage,9\n", {"skip_totals": True}, 2),
        ("day,k,n,sum\n2025-01-13,a,3,120.5\n2025-01-13,b,4,80.2\n2025-01-13,Day,7,200.7\n", {"skip_totals": True}, 2),
        ("name,city,n\na,Lyon,10\nb,Nice,20\nTotal,,7\n", {"skip_totals": False}, 3),
        ("name,n\na,5\nb,7\nTotal,99\n", {"skip_footer": 1}, 2),
        ("name,n\na,5\nb,6\nc,9\nNumber of records,3\n", {"skip_footer": 1}, 3),
        ("id,qty,price\n1001,5,2.5\n1002,7,3.5\n1003,9,1.5\n1004,2,8\n9999,4,\n", {"skip_footer": 1}, 4),
        ("city,n\nLyon,5\nNice,6\nPau,2\nAll,13\n", {"skip_totals": True}, 3),
        (STAFF + "\n" + TABLE, {"table": 1}, 4),
        (STAFF + "\n" + TABLE, {"table": 2}, 3),
        (LEDGER + "Total,,900,1100,200\n", {"skip_totals": True}, 8),
        (LEDGER + "Total,,900,1100,\n", {"skip_totals": True}, 8),
        (TWO_TABLES, {"table": 1}, 2),
        (TWO_TABLES, {"table": 2}, 3),
        (TABLE + "\nname,role,age\nann,boss,51\n", {"table": 2}, 1),
        (TABLE + "from,to,km\n2025-01-13,Nice,5\n2025-01-14,Pau,7\n", {"table": 2}, 2),
        pytest.param(
            f"id,shop,amount\n{LONG}\nRefunds,,\nno,why,sum\n1,late,5\n2,lost,6\n", {"table": 1}, 400, id="far"
        ),
        pytest.param(f"id,shop,amount\n{LONG}\nno,sum\n1,5\n2,6\n", {"table": 2}, 2, id="far and narrow"),
    ],
)
def test_a_refusal_names_the_setting_that_loads_the_data(project, content, settings, count):
    message = project.refuses(content)
    assert all(key in message for key in settings), message
    assert any(choice.settings == settings for choice in offered_choices(content))
    project.reads_as(**settings)
    assert project.loads(content).rows.inserted == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("area,city,n\nN,Lille,120\nN,Arras,80\n,,200\nS,Nice,300\nS,Pau,150\n,,450\n", 4),
        ("area,city,n\nN,Lille,121\nN,Arras,80\nN,Alle,201\nS,Nice,30\nS,Pau,15\nS,Alle,45\n", 4),
        ("year,item,n\n2023,a,10\n2023,b,25\n2023,Total,35\n2024,a,7\n2024,b,9\n2024,Total,16\n", 4),
        (SAP, 3),
        (TABLE + "TRL,3,500.85\n", 3),
        (TABLE + "\nPrinted by,admin\n", 3),
        ("id,weight\n,kg\n1,5\n2,6\n", 2),
        ("id,n\n1,5\nid,n\n2,6\n", 2),
        ("Sales - Page 1\n\n" + TABLE + "\nSales - Page 2\n\n" + TABLE, 6),
        ("country,gdp,people\nAlbania,12.5,3\nAruba,,\nAlgeria,170.1,44\n", 3),
        ("Nimi,Kaupunki\nAnn,Turku\nBob,Oulu\n", 2),
        ("Имя,Город\nЮля,Тула\nЯн,Уфа\n", 2),
        ("氏名,住所\n山田,東京\n田中,大阪\n", 2),
        ("Countries,Capitals\nFrance,Paris\nItaly,Rome\nSpain,Madrid\n", 3),
        ("field,type,description\nid,integer,Unique identifier\nemail,string,Contact address\nday,date,When\n", 3),
        ("company,city\nIBM,Armonk\nAcme,Lyon\nGlobex,Amsterdam\nInitech,Pau\nHooli,Berlin\n", 5),
        ("country,gdp,people\nAruba,,\nBelize,1.5,3\nCuba,,\nFiji,2.5,7\nGhana,9.1,2\n", 5),
        ("k,n\na,2\nb,3\nc,5\n", 3),
        ("gaukas,ukeng\nAnn,Lyon\nBob,Nice\n", 2),
        ("Sales,January\n" + TABLE, 3),
        ("Sales report,January 2025,,Page 1\n\n" + TABLE, 3),
        ("Kontoinhaber:,Ann Lee\nKonto:,4711\nSaldo:,12.50\n\n" + TABLE, 3),
        ("Account,Balance\n4711,12.50\n\n" + TABLE, 3),
        ("Account,4711,\nCurrency,EUR,\n,,\n" + TABLE + "\nErrors and omissions excepted,,\n", 3),
        ("day,city,amount\n\n" + SALES + "\n" + SALES, 6),
        (TABLE.replace("\n", "\n\n"), 3),
        ("Trades for May\nDate,Action,Amount\n", 0),
        ("399.19,0.25\n401.12,0.5\n403.05,0.75\n", 3),
        ("512,498,1023\n510,499,1020\n", 2),
        ("day,text,amount\n2025-01-13,a,120.5\n2025-01-14,b,80.25\n2025-01-15,,200.75\n", 3),
        ("id,customer,amount\n1,Shell,1203\n2,Eni,4301\n3,Total,5504\n", 3),
        ("item,n\na,100\nb,200\nc,300\n", 3),
        ("item,n\nbolt*,12\nnut,30\nscrew*,7\n", 3),
        ("ref,n\n12,5\n13,6\nR-7,7\n", 3),
        ("ref,n\nR7,5\n12,6\n13,7\n14,8\n", 4),
        ("LAD21CD,LAD21NM\nE06000001,Hartlepool\nE06000002,Middlesbrough\n", 2),
        ("Name,City\nAnn,Lyon\nBob,Nice\nCy,Pau\n", 3),
        ("ISO,Name\nFRA,France\nDEU,Germany\nITA,Italy\n", 3),
        ("Full Name,City\nAnn Lee,Lyon\nBob Ray,Amsterdam\nCarla Martin,Pau\n", 3),
        ("key,English\nsave,Save\nopen,Open\n", 2),
        ("name,description\nid,The id\nname,The name\n", 2),
        ("KFZ,Sitz\nA" + ",Aue\nA".join(["AL", "BG", "IC", "LF", "NA", "UR"]) + ",Aurich\n", 6),
        ("name,score,note\nAnn,absent,\nBob,12,good\nCy,15,ok\nDi,9,ok\n", 4),
        ("task,due\npaint,ASAP\nclean,2025-01-14\ncook,2025-01-15\n", 3),
        ("day,type,n,balance\n2025-01-13,in,120.5,120.5\n2025-01-13,in,80.2,200.7\n2025-01-13,out,200.7,0\n", 3),
        ("day,type,amount\n2025-01-13,sale,120.50\n2025-01-13,sale,80.25\n2025-01-13,payout,-200.75\n", 3),
        ("shop,id,v\nA,1,y\nA,1,z\nA,2,x\nB,2,n\n", 4),
        ("id,v\n,a\n1,b\n", 2),
        ("id,amount\nA1,120.50\nA2,80.25\nA3,200.75\n", 3),
        ("shop,invoice,amount\na,70001,120.50\nb,70002,80.25\nc,70003,200.75\n", 3),
        ("period,amount\n2024 Q1,120.50\n2024 Q2,80.25\n2024 Q3,200.75\n", 3),
        ("rating,n\nGood,15\nPoor,3\nAverage,7\n", 3),
        ("phase,n\nstart,5\nmiddle,7\nend,2\n", 3),
        ("name,note,n\na,x,1\nb,y,2\nThe Bank of New York,,7\n", 3),
        ("id,name\n1,a\n2,b\n3,c\nx,d\n5,e\n", 5),
        ("Sales\n\nvalue\n1\n2\n4\n", 3),
        ("size,stock\n38,4\n40,5\n42,2\nXL,3\n", 4),
        ("currency,item,n\nEUR,a,4\nEUR,b,7\nEUR,c,9\nUSD,d,3\n", 4),
        ("id,rank\n996,1\n997,2\n998,4\n999,3\n", 4),
        ("lead,zinc\n1.2,3.1\n2.2,0.4\n0.7,0.9\n<0.5,<0.1\n1.1,2.2\n1.4,2.5\n", 6),
        ("country,gdp,people\nAruba,..,..\nAlbania,12.5,3\nAlgeria,170.1,44\n", 3),
        ("name,goals\n" + "".join(f"p{n},{goals}\n" for n, goals in enumerate("000100000100002")), 15),
        (LEDGER, 8),
        ("Q1,Q2,FY2025\n1,2,3\n4,5,6\n", 2),
        ("sku,ICD10\nAB-12,J45\nAB-13,E11\n", 2),
        ("name,2025-01-13,2025-01-14\nann,1,2\nbob,3,4\n", 2),
    ],
)
def test_what_is_certain_loads_without_settings(project, content, count):
    project.declare(load={"allow_empty": True})
    assert project.loads(content).rows.inserted == count


def as_sheet(content):
    """The comma-separated text as a workbook, with numbers as number cells."""
    rows = [line.split(",") for line in content.splitlines()]
    cells = [[float(cell) if re.fullmatch(r"-?[\d.]+", cell) else cell or None for cell in row] for row in rows]
    return {"a.xlsx": workbook(None, Data=cells)}


@pytest.mark.parametrize(
    ("content", "settings", "count"),
    [
        ("area,n\nNord,1203\nSud,4301\nEst,1008\nEnsemble,6512\n", {"skip_totals": True}, 3),
        ("day,city,amount\nJanuary,,\n" + SALES, {"skip_headings": True}, 3),
        (TABLE + "\nPrinted by,admin,2025-02-01\n", {"skip_footer": 1}, 3),
        ("id,qty,price\n1001,5,2.5\n1002,7,3.5\n1003,9,1.5\n1004,2,8\n9999,4,\n", {"skip_footer": 1}, 4),
        ("area,Sales,Sales\n,2023,2024\nN,15,16\nS,17,18\n", {"header_rows": 2}, 2),
        ("FR,Paris\nDE,Berlin\nIT,Rome\nES,Madrid\n", {"header": False}, 4),
        (TWO_TABLES, {"table": 1}, 2),
        (TWO_TABLES, {"table": 2}, 3),
        (STAFF + "\n" + TABLE, {"table": 1}, 4),
        (STAFF + "\n" + TABLE, {"table": 2}, 3),
    ],
)
def test_a_sheet_is_refused_with_the_setting_that_loads_its_data(project, content, settings, count):
    message = project.refuses(as_sheet(content))
    assert all(key in message for key in settings), message
    project.reads_as(**settings)
    assert project.loads(as_sheet(content)).rows.inserted == count


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (LEDGER, 8),
        ("area,city,n\nN,Lille,120\nN,Arras,80\n,,200\nS,Nice,300\nS,Pau,150\n,,450\n", 4),
        (TABLE + TABLE, 6),
        ("Account,4711\nCurrency,EUR\n\n" + TABLE + "\nErrors and omissions excepted\n", 3),
    ],
)
def test_a_sheet_that_is_certain_loads_without_settings(project, content, count):
    assert project.loads(as_sheet(content)).rows.inserted == count


def test_known_headers_settle_where_the_table_starts(project):
    project.loads("day,amount\n2025-01-12,4\n")
    assert project.loads("Name,Ann\nAccount,123\nday,amount\n2025-01-13,5\n").rows.inserted == 1
    assert project.loads("February\nday,amount\n").rows.inserted == 0


def test_a_first_row_of_text_without_a_known_header_looks_like_data(project):
    project.loads("Name,City\nAnn,Lyon\n")
    assert "header: false" in project.refuses("Bob,Nice\nCyril,Pau\nDi,Toulouse\n")


@pytest.mark.slow
def test_a_header_that_has_loaded_once_needs_no_other_evidence_in_a_reload(project):
    project.reads_as(header=True)
    project.loads("Champion,Arena\nAnn,Lyon\nBob,Nice\nCarla,Amsterdam\n")
    project.reads_as()
    project.dsp("reload", "d", "--yes")
    assert project.rows("champion") == [("Ann",), ("Bob",), ("Carla",)]


@pytest.mark.slow
@pytest.mark.parametrize("footer", [",,203.85\n", "Rows,3,\n"])
def test_what_a_load_left_out_stays_out_when_an_erasure_has_changed_the_sums(project, footer):
    project.loads("area,who,n\nN,ann,120.50\nN,bob,80.25\nN,cy,3.10\n" + footer)
    project.dsp("erase", "d", "--where", "who = 'bob'", "--yes")
    project.dsp("reload", "d", "--yes")
    assert project.rows("who") == [("ann",), ("cy",)]


def test_a_last_row_with_words_in_typed_columns_is_quarantined(project):
    project.declare(load={"on_invalid": "quarantine"})
    project.loads(TABLE)
    assert project.load(TABLE + "soon,Pau,open\n").rows.inserted == 3


def test_header_rows_are_joined_into_names(project):
    project.reads_as(header_rows=2, join_headers=True)
    project.loads("area,Sales,,Costs,\n,net,gross,net,gross\nN,1,2,3,4\n")
    assert project.rows("area", "sales_net", "sales_gross", "costs_net", "costs_gross") == [("N", 1, 2, 3, 4)]


def test_skip_totals_keeps_a_row_whose_quantity_is_a_sum_by_chance(project):
    project.reads_as(skip_totals=True)
    assert project.loads("item,note,qty,price\na,x,3,10.15\nb,y,5,31.70\nc,,8,24.99\n").rows.inserted == 3


def test_skipped_totals_are_noted(project):
    project.reads_as(skip_totals=True)
    assert "line 4: was taken for a total and skipped (and 2 more" in project.loads(SAP).files[0].notes[0].message


def test_page_headers_are_left_out_with_all_their_rows_and_noted(project):
    project.reads_as(header_rows=2)
    page = "day,city,amount\nwhen,where,EUR\n" + SALES
    report = project.loads(page + page)
    assert report.rows.inserted == 6
    assert "line 6: was taken for a page header and skipped (and 1 more" in report.files[0].notes[0].message


@pytest.mark.parametrize("content", [TABLE, "item,n\nscrew,55\nwasher,70\n", "id,note\n1,a\n2,b\n3,\n"])
def test_skip_footer_refuses_to_drop_data(project, content):
    project.reads_as(skip_footer=1)
    assert "skip_footer would drop it" in project.refuses(content)
    project.reads_as(skip_footer=1, verify_footer=False)
    assert project.loads(content).rows.inserted == content.count("\n") - 2


def test_skip_footer_counts_from_the_end_of_the_chosen_table(project):
    project.reads_as(table=1, skip_footer=1)
    assert project.loads(TABLE + "Closing balance,,9\n\nid,n\n1,5\n2,6\n3,7\n").rows.inserted == 3


def test_skip_footer_refuses_to_drop_a_fixed_width_record(project):
    project.write("layout.csv", "COLUMN,START_POSITION,END_POSITION,TYPE\nname,1,7,ALPHANUMERIC\nn,8,10,NUMERIC\n")
    project.reads_as(layout="layout.csv", skip_footer=1)
    records = "ann    005\nbob    017\n"
    assert "skip_footer would drop it" in project.refuses(records + "cy     009\n")
    assert project.loads(records + "TRAILER002\n").rows.inserted == 2


@pytest.mark.parametrize(
    "rows",
    [
        "Nord,1203\nSud,4301\nEst,1008\nEnsemble,6512\n",
        "France,6512\nNord,1203\nSud,4301\nEst,1008\n",
        "Nord,1203\nSud,4301\n,5504\nEst,1008\n",
    ],
)
def test_totals_are_found_in_one_of_many_small_files(project, monkeypatch, rows):
    monkeypatch.setattr(small_files, "MIN_FILES", 2)
    files = {f"{number}.csv": f"area,n\nNord,{number}\nSud,70\n" for number in range(1, 10)}
    report = project.load(files | {"6.csv": "area,n\n" + rows})
    assert ["skip_totals" in error.message for error in report.all_errors()] == [True]


def test_a_second_table_is_found_in_one_of_many_small_files(project, monkeypatch):
    monkeypatch.setattr(small_files, "MIN_FILES", 2)
    files = {f"{number}.csv": f"area,n,m\nNord,{number},4\nSud,70,9\n" for number in range(1, 10)}
    report = project.load(files | {"6.csv": files["6.csv"] + "Est,8,2\nitem,qty,price\nbolt,5,3\nnut,7,1\n"})
    assert ["several tables" in error.message for error in report.all_errors()] == [True]


@pytest.mark.parametrize(
    ("rows", "setting"),
    [
        ("North,,\nAnn,Lyon,cook\nSouth,,\nBob,Pau,cook\n", "skip_headings"),
        ("Nom,Ville,Rôle\nAnn,Lyon,cook\nBob,Pau,cook\n", "header_rows"),
        ("Ann,Lyon,cook\nBob,Pau,cook\nItem,Color,Size\nbolt,red,big\nnut,blue,big\nrod,red,tiny\n", "table"),
    ],
)
def test_headings_and_headers_are_found_in_one_of_many_small_files_of_text(project, monkeypatch, rows, setting):
    monkeypatch.setattr(small_files, "MIN_FILES", 2)
    files = {f"{number}.csv": f"name,city,role\nAnn,Lyon,cook\nB{'o' * number}b,Pau,boss\n" for number in range(1, 10)}
    report = project.load(files | {"6.csv": "name,city,role\n" + rows})
    assert [setting in error.message for error in report.all_errors()] == [True]
