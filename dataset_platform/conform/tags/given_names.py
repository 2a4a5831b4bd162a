"""Common given names, without accents. Those that are also everyday words or cities are left out."""

_NAMES = """
aaron adam ada adrian adriana agnes ahmed aisha alain alan albert alberto alejandra alejandro alex alexander alexandra
alexandre alfonso ali alice alicia alvaro amanda amelia amelie amy ana andre andrea andreas andres andrew angela anja
ann anna anne anthony antoine antonio arthur ashley barbara beatriz ben benjamin bernard bernd betty birgit bob brenda
brian brigitte bruno camille carl carla carlos carmen carol caroline catherine cecile celine chantal charles chen
chloe chris christian christiane christina christine christophe christopher claire clara claude claudia cristina
cynthia daniel daniela dave david deborah denis dennis diana diego dieter dirk dolores dominique donald donna dorothy
eduardo edward elena elisabeth elizabeth elke elodie emilie emily emma enrique eric erika eva eve fatima felix
fernando florian francisco francois francoise frank franz frederic gabriel gabriele gary george georges gerard gerhard
gregory guillaume gunter hannah hans harry heike heinz helen helene helga helmut henri henry hiroshi horst hugo ian
ines ingrid irene isabel isabella isabelle ivan jack jacob jacqueline jacques james jan jane janet jason javier jean
jeanne jeffrey jennifer jens jessica joao joe john jonas jonathan jorg jorge jose josef joseph joshua juan juana julia
julie julien jurgen justin karen karin karl kate katharina katherine kenneth kevin kimberly klaus larry laura laurent
lea lena leon linda lisa louis louise luc luca lucas lucia lucie lucy luis lukas manfred manon manuel marc marco
margaret maria marie mario markus marta martin martina martine mary mathieu matthew matthias maxime melissa mia
michael michel michelle miguel mike mohamed mohammed monika monique muhammad nancy nathalie nathan nicholas nicolas
nicole nina noah olga oliver olivia olivier omar pablo pamela pascal patricia patrick paul paula pauline pedro peter
petra philip philippe pierre pilar priya rachel rafael rahul ralf ramon raquel raul rebecca renate rene ricardo
richard robert roberto roger ronald rosa ruth ryan sabine sam samantha samuel sandra sandrine sara sarah scott
sebastian sebastien sergio sharon silvia simon sophia sophie stefan stefanie stephane stephanie stephen steve steven
susan susanne sven sylvie teresa thierry thomas tim timothy tobias tom ursula uwe valerie veronique victor vincent
walter wei werner william wolfgang yuki yves zoe
"""
GIVEN_NAMES = _NAMES.split()
