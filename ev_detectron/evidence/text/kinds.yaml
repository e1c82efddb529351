# What we add to WordNet, and where we overrule it. An entry serves any model that has one of its names.
#
# A key is a WordNet sense, such as `dog.1`, or a word that WordNet lacks.
#   names:    class names that stand for it, and for each other.
#   synonyms: further words for it, which need their context.
#   kinds:    words and senses for kinds of it. Each is taken as its word's usual meaning.
#   except:   senses that WordNet has below it, and labellers do not.

# People
person.1:
  names: person, human, human being
  synonyms: nobody, no one, noone, anyone, anybody
  kinds: >-
    man.1, woman.1, baby.1, guy.1, adult.1, crowd, family, team, couple, player.1, batter.1,
    catcher.1, skier.1, mom.1, dad.1, friend.1, rider.1, someone, somebody

# Vehicles
vehicle.1:
  names: vehicle
  kinds: bus.1, train.1
bicycle.1:
  names: bicycle, pushbike
  kinds: >-
    bike, bmx, e bike, ebike, electric bike, road bike, racing bike, gravel bike, cargo bike,
    city bike, folding bike, mtb, fixie, tandem, penny farthing, brompton, beach cruiser
car.1:
  names: car, automobile
  kinds: >-
    taxi.1, cab.3, sedan.1, saloon.3, convertible.1, suv.1, supercar, hypercar, racecar, muscle car,
    estate car, 4x4, ferrari, porsche, lamborghini, maserati, bentley, bugatti, rolls royce,
    aston martin, alfa romeo, cadillac, buick, corvette, camaro, prius, corolla, camry, miata,
    mini cooper, land rover, range rover, volkswagen beetle, vw beetle, trabant, audi, tesla
  except: ambulance.1
motorcycle.1:
  names: motorcycle, motorbike
  kinds: >-
    scooter, motor scooter.1, superbike, sportbike, sport bike, motocross bike, cafe racer, vespa,
    lambretta, harley, harley davidson, ducati, royal enfield
airplane.1:
  names: airplane, aeroplane, plane
  kinds: >-
    jet.1, aircraft, warplane.1, sailplane.1, glider.1, turboprop.1, boeing, cessna, learjet,
    spitfire, concorde, dreamliner, a320, a350, a380
bus.1:
  names: bus
  kinds: double decker.1, routemaster, motorcoach, minibus.1
train.1:
  names: train
  kinds: >-
    locomotive.1, loco, streetcar.1, tram.3, car.2, train car, rail car, subway car, train engine,
    steam engine, monorail, shinkansen, railway carriage, train carriage
truck.1:
  names: truck, lorry
  kinds: >-
    pickup.1, van.5, semi.2, firetruck, big rig, 18 wheeler, eighteen wheeler, hgv, ute, flatbed,
    peterbilt, kenworth, scania, silverado
vessel.2:
  names: boat
  kinds: >-
    kayak.1, yacht.1, gondola.2, catamaran.1, liner.4, narrowboat, longtail, superyacht, sampan.1,
    tanker.1
wheeled vehicle.1:
  kinds: kick scooter, e scooter, electric scooter, mobility scooter, trolley, shopping trolley, quad bike

# Streets
signboard.1:
  names: sign
  kinds: traffic sign
traffic sign:
  names: traffic sign, road sign, street sign
  kinds: stop sign
stop sign:
  names: stop sign
traffic light:
  names: traffic light, traffic signal, stoplight
fireplug.1:
  names: fire hydrant, hydrant
parking meter.1:
  names: parking meter
  kinds: meter
bench.1:
  names: bench
  except: window seat.1, penalty box.1

# Animals
bird.1:
  names: bird
  kinds: >-
    hen.1, duck.1, goose.1, hawk.1, crow.1, eagle.1, robin.1, puffin.1, swallow.3, parrot.1,
    budgie.1, songbird.1, seabird.1, fledgling.2, conure
cat.1:
  names: cat, kitty, feline
  kinds: >-
    kitten.1, tabby.2, calico, tortie, moggy, moggie, kitteh, maine coon, ragdoll, sphynx, siamese,
    british shorthair, shorthair, scottish fold, russian blue, birman, devon rex
  except: wildcat.3
dog.1:
  names: dog, doggy, canine
  kinds: >-
    puppy.1, pup, doggo, pupper, hound.1, labrador, golden retriever.1, goldendoodle, labradoodle,
    cockapoo, cavapoo, maltipoo, pit bull, pitbull, frenchie, shiba, shiba inu, akita, yorkie,
    westie, sheltie, jack russell, staffy, lurcher, shar pei, bichon, bichon frise, havanese,
    australian shepherd, heeler, cane corso, rottie, doxie, chihuahua.3, dalmatian.2, bernese
horse.1:
  names: horse
  kinds: foal.1, pony.1, colt.1, mare.1, horseback, thoroughbred.2, haflinger, shire horse.1
sheep.1:
  names: sheep
  kinds: lamb.1, ram.5, ewe.3, bighorn.2, herdwick, mouflon.1
cattle.1:
  names: cow, cattle
  kinds: bull.1, calf.1, ox.1, zebu.1, longhorn.1, holstein.1, angus.2, steer.2
bear.1:
  names: bear
  kinds: grizzly.1, sun bear, spectacled bear
elephant.1:
  names: elephant
  kinds: tusker.1
zebra.1:
  names: zebra
giraffe.1:
  names: giraffe
animal.1:
  names: animal

# Things that are worn or carried
backpack.1:
  names: backpack, rucksack, knapsack
  kinds: daypack, schoolbag.1, bookbag
umbrella.1:
  names: umbrella, parasol
  kinds: brolly.1
bag.4:
  names: handbag, purse
  kinds: tote, tote bag, clutch.5, crossbody bag
necktie.1:
  names: tie, necktie
  kinds: bowtie.1
baggage.1:
  names: suitcase, luggage, baggage
  kinds: briefcase.1, suitcase.1, carry on, trolley case
  except: trunk.2, satchel.1, hatbox.1
helmet.2:
  names: helmet
hard hat.2:
  names: hard hat, safety helmet
safety vest:
  names: safety vest, hi vis vest, high vis vest, high visibility vest, reflective vest
  kinds: hi vis, high vis
vest.1:
  kinds: safety vest
clothing.1:
  names: clothes, clothing

# Sport
frisbee.1:
  names: frisbee, flying disc
ski.1:
  names: skis
snowboard.1:
  names: snowboard
ball.1:
  names: sports ball, ball
  kinds: football.2, basketball.2, volleyball.2, baseball.2, beach ball.1
  except: punching bag.2, marble.2, jack.5
kite.3:
  names: kite
baseball bat.1:
  names: baseball bat
  kinds: bat, softball bat
baseball glove.1:
  names: baseball glove
  kinds: mitt.2, softball glove
tennis racket.1:
  names: tennis racket, tennis racquet, racket, racquet
skateboard.1:
  names: skateboard
  kinds: longboard, penny board
surfboard.1:
  names: surfboard
  kinds: shortboard

# Tableware
bottle.1:
  names: bottle
  except: jug.1, gourd.1
wineglass.1:
  names: wine glass
  kinds: >-
    goblet.1, champagne glass, champagne flute.1, glass of wine, glasses of wine, glass of red wine,
    glasses of red wine, glass of white wine, glasses of white wine, glass of champagne,
    glasses of champagne
cup.1:
  names: cup
  kinds: mug.4, teacup.2, cuppa
fork.1:
  names: fork
knife.1:
  names: knife
  kinds: knife.2, santoku
spoon.1:
  names: spoon
  kinds: teaspoon.2, tablespoon.2
bowl.3:
  names: bowl

# Food
food.1:
  names: food
  kinds: food.2, corn dog, gummy bear, rice cake, ice cream sandwich
fruit.1:
  names: fruit
vegetable.1:
  names: vegetable
banana.2:
  names: banana
apple.1:
  names: apple
  kinds: granny smith.1, honeycrisp, braeburn, bramley
orange.1:
  names: orange
  kinds: mandarin.5, tangerine.2, clementine.2, satsuma.2
broccoli.2:
  names: broccoli
  kinds: broccolini
carrot.3:
  names: carrot
sandwich.1:
  names: sandwich
  kinds: >-
    burger.2, hamburger.1, sub.1, panini, blt.1, toastie, sarnie, grilled cheese, croque monsieur,
    banh mi, cheesesteak, big mac, lobster roll, po boy
  except: hotdog.2
hotdog.2:
  names: hot dog
  kinds: frankfurter.1, chili dog.1, coney dog, chicago dog
pizza.1:
  names: pizza
  kinds: margherita
doughnut.2:
  names: donut, doughnut
  kinds: cruller.1, cronut
cake.3:
  names: cake
  kinds: cupcake.1, bundt, red velvet, sachertorte
  except: cookie.1, pancake.1, waffle.1, friedcake.1, crumpet.1, gingerbread.1, teacake.2

# Rooms
chair.1:
  names: chair
  kinds: stool.1, barstool, deck chair.1, deckchair, high chair, recliner.1
  except: wheelchair.1
sofa.1:
  names: couch, sofa, settee
  kinds: futon.1, sectional.1, chesterfield
pot plant.1:
  names: potted plant, pot plant, houseplant
  kinds: >-
    house plant, indoor plant, bonsai.1, monstera.1, pothos.1, snake plant.1, spider plant.1,
    fiddle leaf fig, plant in a pot, plants in pots, potted tree, potted palm, potted flower,
    potted cactus, potted fern, potted herb, potted succulent, potted orchid
plant.2:
  names: plant
flower.1:
  names: flower
  kinds: flower.2, rose.1, tulip.1, lily.1, iris.1, daffodil.1, crocus.1, hyacinth.2, geranium.1
bed.1:
  names: bed
  except: hammock.2, berth.3
table.2:
  names: dining table, dinner table, table
  kinds: table.3
  except: >-
    desk.1, counter.1, altar.1, booth.1, stand.4, platen.1, pool table.1, operating table.1,
    dressing table.1, table tennis table.1, worktable.1
toilet.2:
  names: toilet
  kinds: toilet bowl.1, toilet seat.1, commode.1, loo, wc
sink.1:
  names: sink
  kinds: washbasin.1, basin
bathtub.1:
  names: bathtub, tub
bookcase.1:
  names: bookshelf, bookcase
picture.1:
  names: picture
  kinds: painting.1, poster
curtain.1:
  names: curtain, drape
chest of drawers.1:
  names: dresser, chest of drawers
pillow.1:
  names: pillow, cushion
floor mat:
  names: floor mat
  kinds: rug.1, doormat.2
night stand:
  names: night stand, bedside table
cabinet.1:
  names: cabinet, cupboard
counter.1:
  names: counter, countertop

# Devices
television receiver.1:
  names: tv, television, tv monitor, television set, tv set
  kinds: monitor.4, tv screen, television screen, computer screen.1, flat screen, flatscreen
laptop.1:
  names: laptop, laptop computer, notebook computer
  kinds: macbook, chromebook, thinkpad, ultrabook, netbook
mouse.4:
  names: mouse, computer mouse
remote control.1:
  names: remote, remote control, remote controller
  kinds: controller, wiimote
computer keyboard.1:
  names: keyboard
cellular telephone.1:
  names: cell phone, mobile phone, cellular phone, phone
  kinds: smartphone, smart phone, iphone, android phone, flip phone
microwave.2:
  names: microwave, microwave oven
oven.1:
  names: oven
  kinds: stove.1, toaster oven.1, cooker, range cooker, aga
  except: dutch oven.1
toaster.2:
  names: toaster
refrigerator.1:
  names: refrigerator, fridge, refridgerator
  except: cooler.1
clock.1:
  names: clock
  kinds: clock tower.1, clock face.1
hand blower.1:
  names: hair drier, hair dryer, blow dryer

# Other things
book.2:
  names: book
  kinds: book.1, novel.2, paperback.1, hardcover.1
  except: album.2, catalog.1, notebook.1, journal.4, booklet.1, authority.7
vase.1:
  names: vase
scissors.1:
  names: scissors
  kinds: shears.1
teddy.1:
  names: teddy bear, teddy
  kinds: stuffed bear, stuffed animal, toy bear, plush bear
toothbrush.1:
  names: toothbrush
artifact.1:
  kinds: >-
    flower bed.1, raised bed, garden bed, mickey mouse, minnie mouse, truck bed.1, super bowl, world cup, spider man, snow man, rocking horse.1,
    disco ball, crystal ball, cotton ball, tuning fork.1, hot water bottle.1, exercise bike.1,
    piano keyboard.1, slow cooker, rice cooker, traffic light, floor mat, night stand
