/* A model of a backlog that outgrows its ring, and of the end of an inbox, for spin.
 *
 * The messages are empty ones that bear a number; send_and_recover.pml and parts.pml have those
 * with blocks. A sender may die while it saves the ring, and whoever ends the inbox may die or pause
 * at any step, while another finishes its work and gives the channel a new use.
 *
 * Checked: each message is taken once and in order, none stays in an inbox that has ended or gets
 * into its successor, nobody empties the successor, and an inbox with a receiver does not end. */
#define FLAW_OVERWRITE_BEFORE_SAVING 1
#define FLAW_KEY_BEFORE_CELLS 2
#define FLAW_SEGMENT_FREED_EARLY 3
#define FLAW_TAKER_READS_ONLY_THE_RING 4
#define FLAW_PUSHES_ARE_NOT_STOPPED 5
#define FLAW_USE_READ_BEFORE_CELL 6
#define FLAW_FINISHER_IGNORES_USE 7
#define FLAW_JOIN_ONLY_READS_USE 8

#define RING 2
#define SEGMENTS 2

/* A cell has a lap, and a message's number. */
#define lap(position) (((position) + RING) / RING)
#define lap_in(cell) ((cell) / 16)
#define cell_at(position) cells[(position) % RING]
#define larger(a, b) (a > b -> a : b)

/* Uses of the channel */
#define INBOX 0
#define ENDING 1
#define VACANT 2
#define SUCCESSOR 3

/* The pool's bytes. A key is a segment's first position, plus one. */
byte cells[RING], head, saved_until, use, openings, receivers;
byte key[SEGMENTS], saved[SEGMENTS * RING];
bool locked;

/* The truth, which only assertions read */
byte number_at[6], sent, running;

#define PRIVATE byte position, seen, first, segment; bool is_current
inline forget() { position = 0; seen = 0; first = 0; segment = 0; is_current = false }

#define is_free(index) \
  (key[index] == 0 || head + 1 + flawed(FLAW_SEGMENT_FREED_EARLY) >= key[index] + RING)
inline may_die_with_lock() { if :: skip :: locked = false; goto over fi }

/* Ring::make_room() and save_ring() */
inline make_room() {
  atomic { !locked -> locked = true; first = larger(head, saved_until) }
  if
  :: lap_in(cell_at(first + RING - 1)) == lap(first + RING - 1) ->
     atomic {
       if :: is_free(0) -> segment = 0 :: !is_free(0) && is_free(1) -> segment = 1 :: else -> locked = false; goto over fi;
       key[segment] = (flawed(FLAW_KEY_BEFORE_CELLS) -> first + 1 : 0);
       if :: flawed(FLAW_OVERWRITE_BEFORE_SAVING) -> saved_until = first + RING :: else fi;
       may_die_with_lock()
     }
     saved[segment * RING] = cells[0];
     saved[segment * RING + 1] = cells[1];
     atomic { key[segment] = first + 1; may_die_with_lock() }
     saved_until = first + RING
  :: else
  fi;
  atomic { locked = false; forget() }
}

/* Ring::push(), with no hints and no limit of depth */
proctype sending(byte own_use, number, last) {
  PRIVATE;
  do
  :: atomic { number <= last -> first = larger(head, saved_until); position = larger(position, first) }
     if
     :: position - first >= RING -> make_room()
     :: else ->
        if :: flawed(FLAW_USE_READ_BEFORE_CELL) -> is_current = use == own_use :: else fi;
        seen = cell_at(position);
        if :: flawed(FLAW_USE_READ_BEFORE_CELL) :: else -> is_current = use == own_use fi;
        atomic {
          if
          :: lap_in(seen) != lap(position) - 1 -> position++
          :: lap_in(seen) == lap(position) - 1 && !is_current -> break
          :: lap_in(seen) == lap(position) - 1 && is_current && cell_at(position) == seen ->
             assert(position == sent && (use == own_use || own_use == INBOX && use == ENDING));
             cell_at(position) = 16 * lap(position) + number;
             number_at[sent] = number; sent++; number++; position++
          :: else
          fi;
          seen = 0; first = 0; is_current = false
        }
     fi
  :: else -> break
  od;
over:
  atomic { forget(); running-- }
}

#define covers(index) (key[index] != 0 && position + 1 >= key[index] && position + 1 < key[index] + RING)

/* Ring::front(). Afterwards `seen` is the cell, or 0 if there is none. */
inline front() {
  position = head;
  seen = cell_at(position);
  if
  :: lap_in(seen) == lap(position)
  :: else ->
     atomic {
       seen = 0;
       first = position < saved_until && !flawed(FLAW_TAKER_READS_ONLY_THE_RING)
     }
     for (segment : 0 .. SEGMENTS - 1) {
       if
       :: atomic { first != 0 && covers(segment) -> first = key[segment] }
          seen = saved[segment * RING + position % RING];
          atomic { if :: key[segment] == first -> first = 0 :: else -> seen = 0 fi }
       :: else
       fi
     }
     atomic { if :: lap_in(seen) != lap(position) -> seen = 0 :: else fi; first = 0; segment = 0 }
  fi
}

inline pass() {
  if :: head == position -> assert(seen % 16 == number_at[position]); head++ :: else fi
}

proctype receiving(byte tries) {
  PRIVATE;
  byte sent_before;
  do
  :: atomic { tries > 0 -> sent_before = sent }
     front();
     atomic {
       if :: seen != 0 -> pass() :: else -> assert(position >= sent_before || head != position) fi;
       forget(); sent_before = 0; tries--
     }
  :: else -> break
  od;
  running--
}

/* finish_channel() */
inline finish(mortal) {
  do
  :: front();
     if :: use != ENDING && !flawed(FLAW_FINISHER_IGNORES_USE) -> break :: else fi;
     if
     :: atomic { seen != 0 -> assert(use == ENDING || head != position); pass(); forget() }
     :: seen == 0 && flawed(FLAW_PUSHES_ARE_NOT_STOPPED) -> break
     :: else ->
        position = head;
        seen = cell_at(position);
        atomic {
          if
          :: lap_in(seen) == lap(position) - 1 && cell_at(position) == seen -> cell_at(position)++; break
          :: else
          fi
        }
     fi
  :: mortal -> goto over
  od;
  atomic { if :: use == ENDING -> assert(head == sent); use = VACANT :: else fi; forget() }
}

/* ~ReceiverState() and end_inbox_without_receiver() */
proctype closing() {
  PRIVATE;
  receivers--;
  do
  :: atomic { use == INBOX -> seen = openings }
     if
     :: receivers != 0 -> break
     :: else ->
        atomic { is_current = use == INBOX && openings == seen; if :: is_current -> use = ENDING :: else fi }
        if :: is_current -> finish(true) :: else fi
     fi
  :: use != INBOX -> break
  od;
over:
  atomic { forget(); running-- }
}

/* ReceiverState::open() of a second shared receiver, which stays open */
proctype joining() {
  if
  :: receivers != 0 ->
     receivers++;
     atomic {
       if
       :: use == INBOX -> openings = !flawed(FLAW_JOIN_ONLY_READS_USE); running--; timeout; assert(use == INBOX)
       :: else -> running--
       fi
     }
  :: else -> running--
  fi
}

/* release_channels(), and then a new use with one message */
proctype reusing() {
  PRIVATE;
  if :: use == ENDING -> finish(false) :: else fi;
over:
  atomic { if :: use == VACANT -> use = SUCCESSOR; run sending(SUCCESSOR, 9, 9) :: else -> running-- fi }
}

init {
  atomic {
    receivers = 1;
    if
    :: /* Two senders race to save the ring, or to overwrite it. */
       run sending(INBOX, 1, 3); run sending(INBOX, 4, 4); run receiving(1); running = 3
    :: /* The ring is saved twice, and a segment is used again, while a receiver reads. */
       run sending(INBOX, 1, 5); run receiving(3); running = 2
    :: /* A send races with the end, and with the next use. */
       run sending(INBOX, 1, 2); run closing(); run reusing(); running = 3
    :: /* A receiver opens while the last one closes. */
       run closing(); run joining(); running = 2
    fi
  }
  running == 0
}
