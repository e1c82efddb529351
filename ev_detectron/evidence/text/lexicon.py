"""Everyday words for common classes. An entry serves any model that has one of its names."""

# Each line: names that mean the same, then after ">" words for a kind of that thing.
_ENTRIES = """
person, human, human being > man, woman, boy, girl, child, kid, baby, toddler, infant, guy, lady,
    gentleman, adult, teenager, teen, youngster, someone, somebody, pedestrian, crowd, family,
    player, skier, surfer, snowboarder, skateboarder, skater, rider, cyclist, bicyclist, biker,
    motorcyclist, batter, catcher, umpire, referee, athlete, jockey, chef, worker, officer,
    policeman, fireman, firefighter, soldier, student, tourist, spectator, passenger, customer,
    shopper, vendor, farmer, businessman, bride, groom, mother, father, mom, dad, daughter, son,
    friend, team
bicycle, pushbike > bike, mountain bike
car, automobile > taxi, cab, sedan, suv, jeep, hatchback, minivan, limousine
motorcycle, motorbike > moped, scooter, dirt bike
airplane, aeroplane, plane > jet, airliner, jetliner, aircraft, biplane, seaplane
bus > double decker, minibus
train > locomotive, tram, streetcar, train car, rail car, subway car, train engine, steam engine
truck, lorry > pickup, fire engine, firetruck, semi, tractor trailer
boat > ship, sailboat, yacht, canoe, kayak, ferry, barge, rowboat, motorboat, speedboat, tugboat
traffic light, traffic signal, stoplight
fire hydrant, hydrant
parking meter > meter
bird > duck, goose, swan, pigeon, seagull, gull, parrot, owl, eagle, hawk, crow, sparrow, pelican,
    heron, flamingo, ostrich, peacock, penguin, hen, rooster, hummingbird, finch, parakeet
cat, kitty, feline > kitten, tabby
dog, doggy, canine > puppy, pup, terrier, retriever, labrador, poodle, bulldog, pug, beagle, collie,
    husky, dachshund, chihuahua, spaniel, german shepherd, pit bull
horse > pony, foal, stallion, mare, colt, horseback
sheep > lamb, ram, ewe
cow > bull, calf, ox
bear > grizzly
backpack, rucksack, knapsack
umbrella, parasol
handbag, purse
tie, necktie > bowtie
suitcase, luggage, baggage > briefcase
frisbee, flying disc
sports ball, ball > football, basketball, volleyball
baseball bat > bat
baseball glove > mitt
tennis racket, tennis racquet, racket, racquet
wine glass > goblet, champagne glass, glass of wine, glasses of wine
cup > mug, teacup
sandwich > burger, hamburger, cheeseburger, sub, panini
orange > tangerine, clementine
hot dog > frankfurter, chili dog
donut, doughnut
cake > cupcake, cheesecake
chair > armchair, stool, recliner, highchair
couch, sofa, settee > loveseat, futon
potted plant, pot plant, houseplant
dining table, dinner table, table
toilet > toilet bowl, toilet seat, commode
tv, television, tv monitor, television set, tv set > monitor, tv screen, flat screen
laptop, laptop computer, notebook computer > macbook
mouse, computer mouse
remote, remote control, remote controller > controller, wiimote
cell phone, mobile phone, cellular phone, phone > smartphone, iphone
microwave, microwave oven
oven > stove, toaster oven
sink > washbasin, basin
refrigerator, fridge, refridgerator
clock > clock tower, clock face
scissors > shears
teddy bear, teddy > stuffed bear, stuffed animal, toy bear
hair drier, hair dryer, blow dryer
bookshelf, bookcase
picture > painting, poster
curtain, drape
dresser, chest of drawers
pillow, cushion
floor mat > rug, doormat
clothes, clothing
night stand, bedside table
bathtub, tub
cabinet, cupboard
counter, countertop
vehicle > car, truck, bus, van, motorcycle
animal > dog, cat, horse, cow, sheep, bird, bear, elephant, zebra, giraffe
"""

# These are not what their last word says, even to a model that has no class for them.
_LOOK_ALIKES = """
hot dog, corn dog, chili dog, prairie dog, teddy bear, stuffed bear, toy bear, gummy bear,
sea horse, rocking horse, saw horse, train car, rail car, subway car, cable car, toilet bowl,
super bowl, world cup, flower bed, truck bed, river bed, microwave oven, shower curtain,
power plant, spider man, snow man
"""


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


LOOK_ALIKES = _split(_LOOK_ALIKES)
# (names that mean the same, kinds of that thing)
ENTRIES = [
    (_split(line.partition(">")[0]), _split(line.partition(">")[2]))
    for line in _ENTRIES.strip().replace("\n    ", " ").splitlines()
]
