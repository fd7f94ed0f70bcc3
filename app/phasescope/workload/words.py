"""Common English words, each one token after a space in the usual tokenizers."""

_TEXT = """
able about above across act add after again age air all allow almost alone along also always among animal answer any
apple area arm army around art ask away baby back bad bag ball band bank bar base basic bear beat bed before begin
behind bell below best better between big bill bird bit black block blue board boat body bone book born both bottom
box boy brain branch bread break bridge bright bring broad brother brown build burn bus busy buy call camp can capital
car card care carry case cat catch cause cell center chair chance change charge check chief child choice church circle
city claim class clean clear climb clock close cloud club coast coat coffee cold color come common company cook cool
copy corn corner cost count country course court cover cream cross crowd cup current cut dance dark data date day deal
dear deep degree design desk dinner direct doctor dog door double down draw dream dress drink drive drop dry during
duty each early earth east easy eat edge effect egg eight end energy engine enjoy enough enter equal even event ever
every exact example eye face fact fair fall family far farm fast father feed feel few field figure fill film final
find fine finger finish fire firm first fish fit five flat floor flow flower fly follow food foot force forest form
forward four frame free fresh friend front fruit full fun future game garden gas gate general gift girl give glad
glass goal gold good grand grass great green ground group grow guess guide hair half hall hand happy hard hat head
health hear heart heat heavy help here high hill history hold hole home hope horse hot hotel hour house huge human ice
idea image inch iron island issue item job join joy judge jump just keep key kind king kitchen know lady lake land
language large last late laugh law lead learn least leave left leg less letter level library life lift light like
limit line list listen little live local lock long look lose lot loud love low luck lunch machine mail main major make
man many map mark market master match matter meal mean measure meat meet member memory metal method middle might mile
milk mind minute miss mix model modern moment money month moon more morning most mother motor mountain mouth move much
music name narrow nation nature near neck need never new news next nice night nine noise north nose note notice now
number object ocean offer office often oil old once only open order other over own page paint pair paper parent park
part party pass past path pattern pay peace people period person phone piano pick picture piece place plain plan plane
plant plate play please point pool poor port post power press pretty price print prize problem proud public pull pure
push put queen question quick quiet quite race radio rain raise range rate reach read ready real reason record red
region rest result return rich ride right ring rise river road rock roll roof room root round row rule run safe salt
same sand save say scale scene school science score sea search season seat second see seed sell send sense serve set
seven shape share sharp sheet shell ship shirt shop shore short show side sign silver simple since sing single sister
sit six size skill skin sky sleep slow small smile smooth snow soft soil solid some son song soon sort sound source
south space speak special speed spend sport spot spread spring square staff stage stand star start state station stay
steam steel step stick still stock stone store storm story straight strange stream street strong student study style
subject sugar suit summer sun supply sure surface sweet system table tail take talk tall taste tea teach team tell ten
term test thank thick thin thing think third three through ticket time tiny title today together tone tool top total
touch tour toward tower town track trade train travel tree trip truck true trust truth try turn twenty two type under
unit until upon use usual valley value very view village visit voice vote wait walk wall want warm wash watch water
wave way wear weather week weight well west wet wheel while white whole wide wife wild will win wind window wine wing
winter wire wise wish woman wonder wood word work world worth write yard year yellow yes yet young youth zero
"""
WORDS = tuple(_TEXT.split())
