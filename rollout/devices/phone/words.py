"""The closed vocabulary of the phone's screens. A word's place here picks its icon, so only append."""

PRODUCTS = ("milk", "bread", "tea", "rice", "soap", "lamp", "socks", "honey", "pens", "juice")
CHORES = ("gym", "rent", "laundry", "taxes", "dentist", "garden", "bank", "dishes", "email", "bike")
TOPICS = ("ideas", "recipe", "budget", "diary", "poem", "goals", "menu", "quotes")
PEOPLE = ("mum", "dad", "boss", "coach", "nurse", "tutor", "aunt", "uncle", "baker", "vet")
REPLIES = ("hello", "thanks", "sorry", "later", "yes", "bye")
CITIES = ("paris", "tokyo", "rome", "cairo", "lima", "oslo", "delhi", "seoul")
DAYS = ("monday", "tuesday", "friday", "sunday")
NUMBERS = tuple("123456789")
COLOURS = ("red", "green", "blue", "pink")
SUBJECTS = ("maths", "physics", "history", "french", "art", "biology", "law", "drama")
SONGS = ("rain", "echo", "dawn", "waves", "gold", "fire", "moon", "river")
GENRES = ("jazz", "rock", "folk", "pop", "soul")

_CONTROLS = """
    shop planner chat travel settings school music
    store cart account todo notes archive chats people calls flights hotels trips system display alarms
    courses cards grades songs lists radio
    add save rate remove amount gift pay confirm cancel new next send clear close search
    pin delete rename colour mute block call write book checkin seat watch edit snooze
    enrol leave lesson like play queue
    price stars saved city gate day nights theme volume battery grade points
    house work card cash window aisle wifi data nfc on off offer
"""

WORDS = (
    *_CONTROLS.split(),
    *PRODUCTS,
    *CHORES,
    *TOPICS,
    *PEOPLE,
    *REPLIES,
    *CITIES,
    *DAYS,
    *NUMBERS,
    *COLOURS,
    *SUBJECTS,
    *SONGS,
    *GENRES,
)
