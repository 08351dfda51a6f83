/* A model of one channel of a shared pool, and of recovery, for spin. tests/check-model runs it.
 *
 * Senders, receivers and a reclaimer may each die after any write to the pool; a death after a read
 * leaves the same bytes as one before it. A survivor then reclaims, takes the channel over and
 * drains it. All of them at once make millions of states, so `init` has four smaller casts.
 *
 * Checked: each message that was sent arrives once and in order, no block has two users, no call
 * reports damage, and every block is free in the end. Steps are sequentially consistent: the code
 * makes each with acquire or release, and never needs a store to precede a load of another word. */
#define FLAW_CLAIM_BEFORE_MARK 1
#define FLAW_CLAIM_BY_PLAIN_STORE 2
#define FLAW_ADVANCE_BEFORE_TAKE 3
#define FLAW_NO_SKIP_AT_TAKEOVER 4
#define FLAW_RECEIVER_IGNORES_POSITION 5
#define FLAW_RECLAIM_IGNORES_CELL 6
#define FLAW_RECLAIM_IGNORES_OFFSET 7
#define FLAW_RECLAIM_BY_PLAIN_STORE 8
#define FLAW_VACATE_BEFORE_FREEING 9

#define BLOCKS 3

/* Serials. A member's id is its serial, except that a sender takes the first id that is vacant. */
#define SENDER 1
#define LATE_SENDER 2
#define RECEIVER 3
#define LATE_RECEIVER 4
#define RECLAIMER 5
#define SURVIVOR 6

/* State words and cells */
#define FREE 0
#define held(id) (id)
#define queued(id, position) ((id) + 8 * ((position) + 1))
#define member_of(word) ((word) % 8)
#define is_queued(word) ((word) >= 8)
#define position_of(word) ((word) / 8 - 1)
#define lap(position) (((position) + cells) / cells)
#define is_sent(position) (cell_lap[(position) % cells] == lap(position))
#define block_at(position) cell_block[(position) % cells]

/* The pool's bytes */
byte cells = 2, state[BLOCKS], cell_lap[2], cell_block[2];
byte head, known_head, tail, receiver, lock;
byte serial_of[SURVIVOR];

/* The kernel's file locks */
bool alive[SURVIVOR + 1];

/* The truth, which only assertions read. A block's user is a serial, or else one of these. */
#define NOBODY 0
#define IN_TRANSIT 7
byte user[BLOCKS], number_in[BLOCKS], sent, arrived, running;

/* Each atomic step has one access to the pool's bytes, and the private work that follows it. */

inline join() { serial_of[id] = self; alive[self] = true }

/* Clearing what is private keeps the search small. */
inline end_member() {
  d_step {
    alive[self] = false;
    for (block : 0 .. BLOCKS - 1) {
      if :: user[block] == self -> user[block] = NOBODY :: else fi
    }
    id = 0; block = 0; position = 0; seen = 0; own_head = 0; dead = 0
  }
}

inline may_die() { if :: skip :: self != SURVIVOR -> end_member(); goto over fi }

/* Core::~Core() */
inline leave() { serial_of[id] = 0; end_member() }

inline allocate() {
  d_step {
    do :: state[block] != FREE -> block++ :: else -> break od;
    assert(user[block] == NOBODY);
    user[block] = self;
    state[block] = held(id)
  }
}

inline free_block() { assert(user[block] == self); user[block] = NOBODY; state[block] = FREE }

#define found_vacant (seen == lap(position - cells))
#define seems_full (position - own_head >= cells)
#define claims_first flawed(FLAW_CLAIM_BEFORE_MARK)
#define larger(a, b) (a > b -> a : b)

inline mark_block() { state[block] = queued(id, position) }

/* The sender's commit. Afterwards `seen` is what the compare-and-swap found. */
inline claim_cell() {
  if :: flawed(FLAW_CLAIM_BY_PLAIN_STORE) :: else -> seen = cell_lap[position % cells] fi;
  if
  :: found_vacant ->
     cell_lap[position % cells] = lap(position);
     block_at(position) = block;
     user[block] = IN_TRANSIT;
     number_in[block] = sent;
     sent++
  :: else
  fi
}

/* Ring::push(). A block that finds the channel full is freed. */
inline push() {
  own_head = known_head;
  position = larger(tail, own_head);
  do
  :: seems_full ->
     d_step { own_head = head; position = larger(position, head) }
     known_head = own_head;
     if
     :: seems_full -> atomic { state[block] = held(id); may_die() } atomic { free_block(); break }
     :: else
     fi
  :: else ->
     seen = cell_lap[position % cells];
     if
     :: found_vacant ->
        atomic { if :: claims_first -> claim_cell() :: else -> mark_block() fi; may_die() }
        atomic { if :: claims_first -> mark_block() :: else -> claim_cell() fi; may_die() }
     :: else
     fi;
     atomic {
       if
       :: found_vacant -> tail = position + 1; break
       :: else -> assert(seen == lap(position) || head > position); position++; seen = 0
       fi
     }
  od
}

/* Ring::queued_block(). Only the receiver moves the head, and until then its cell stays put. */
#define is_queued_at_head(word) \
  (flawed(FLAW_RECEIVER_IGNORES_POSITION) -> is_queued(word) : position_of(word) == head)

/* The rest of Pool::receiver(), once it has the lock and has found no live receiver */
inline take_over() {
  if
  :: receiver != 0 && is_sent(head) && !flawed(FLAW_NO_SKIP_AT_TAKEOVER) ->
     if :: is_queued_at_head(state[block_at(head)]) :: else -> atomic { head++; may_die() } fi
  :: else
  fi;
  atomic { receiver = self; may_die() }
  atomic { lock = 0; may_die() }
}

/* The receiver's commit */
inline take() {
  assert(user[block] == IN_TRANSIT && number_in[block] == arrived);
  arrived++;
  user[block] = self;
  number_in[block] = 0;
  state[block] = held(id)
}

/* ReceiverState::receive(), and the end of the Block */
inline receive() {
  atomic { is_sent(head) -> block = block_at(head); assert(is_queued_at_head(state[block])) }
  atomic { if :: flawed(FLAW_ADVANCE_BEFORE_TAKE) -> head++ :: else -> take() fi; may_die() }
  atomic { if :: flawed(FLAW_ADVANCE_BEFORE_TAKE) -> take() :: else -> head++ fi; may_die() }
  atomic { free_block(); block = 0; may_die() }
}

#define counts_as_dead(member) (dead >> (member) & 1)

/* fate() and Ring::committed(). `seen` becomes FREE if the block is to be left alone. */
inline judge() {
  if
  :: is_queued(seen) ->
     own_head = head;
     d_step {
       position = position_of(seen);
       if
       :: flawed(FLAW_RECLAIM_IGNORES_CELL) ||
          position >= own_head && position < own_head + cells && is_sent(position) &&
          (block_at(position) == block || flawed(FLAW_RECLAIM_IGNORES_OFFSET)) -> seen = FREE
       :: else
       fi;
       position = 0; own_head = 0
     }
  :: else
  fi
}

/* free_blocks_of() */
inline free_blocks() {
  do
  :: atomic { dead != 0 && block < BLOCKS ->
       if :: counts_as_dead(member_of(state[block])) -> seen = state[block] :: else -> block++ fi
     }
     if
     :: seen != FREE ->
        judge();
        atomic {
          if
          :: seen != FREE && (state[block] == seen || flawed(FLAW_RECLAIM_BY_PLAIN_STORE)) ->
             assert(user[block] == NOBODY);
             state[block] = FREE;
             may_die()
          :: else
          fi;
          seen = FREE; block++
        }
     :: else
     fi
  :: else -> block = 0; break
  od
}

inline vacate_dead() {
  do
  :: atomic { dead != 0 ->
       do :: !counts_as_dead(seen) -> seen++ :: else -> break od;
       serial_of[seen] = 0;
       dead = dead - (1 << seen);
       seen = 0;
       may_die()
     }
  :: else -> break
  od
}

/* bury_dead(). The dead stay dead, so one look at them all loses no case. */
inline bury_dead() {
  atomic {
    for (seen : SENDER .. RECLAIMER) {
      dead = dead | (serial_of[seen] != 0 && !alive[serial_of[seen]]) << seen
    }
    seen = 0;
    may_die();
    if
    :: flawed(FLAW_VACATE_BEFORE_FREEING) -> position = dead; vacate_dead(); dead = position
    :: else
    fi
  }
  free_blocks();
  vacate_dead()
}

#define PRIVATE byte id = self, block, position, seen, own_head, dead

/* Members `self` to `last`, each after the end of the one before */
proctype sending(byte self, last, messages) {
  PRIVATE;
  do
  :: atomic { self <= last -> id = (serial_of[SENDER] == 0 -> SENDER : LATE_SENDER); join() }
     do
     :: atomic { messages > 0 -> messages--; allocate(); may_die() }
        push();
        atomic {
          block = 0; position = 0; seen = 0; own_head = 0;
          if :: messages > 0 -> may_die() :: else fi
        }
     :: atomic { messages == 0 -> leave(); break }
     od;
over:
     atomic { self++; messages = 1 }
  :: atomic { self > last -> running--; break }
  od
}

proctype receiving(byte self, last) {
  PRIVATE;
  do
  :: atomic { self <= last && !alive[lock] -> id = self; join(); lock = self }
     take_over();
     do :: receive() :: atomic { receiver = 0; leave(); break } od;
over:
     self++
  :: atomic { self > last -> running--; break }
  od
}

proctype draining(byte self) {
  PRIVATE;
  do :: atomic { receive() } :: running == 1 -> break od;
over:
  running--
}

proctype reclaiming(byte self) {
  PRIVATE;
  atomic { !alive[lock] -> join(); lock = self }
  bury_dead();
  atomic { lock = 0; leave() }
over:
  running--
}

init {
  byte self = SURVIVOR;
  PRIVATE;
  atomic {
    if
    :: /* A dead receiver's block is reclaimed and sent again before the takeover. */
       run sending(SENDER, SENDER, 2);
       run receiving(RECEIVER, LATE_RECEIVER); run reclaiming(RECLAIMER)
    :: /* Senders race for a cell, and the loser is reclaimed. */
       run sending(SENDER, SENDER, 1); run sending(LATE_SENDER, LATE_SENDER, 1);
       run reclaiming(RECLAIMER)
    :: /* A sender's id is used again while its block is queued. */
       run sending(SENDER, LATE_SENDER, 1);
       run receiving(RECEIVER, RECEIVER); run reclaiming(RECLAIMER)
    :: /* The ring fills, and one sender overtakes the other by a whole lap. */
       cells = 1;
       run sending(SENDER, SENDER, 2); run sending(LATE_SENDER, LATE_SENDER, 1);
       run draining(SURVIVOR)
    fi;
    running = 3
  }
  atomic {
    running == 0;
    bury_dead();
    take_over();
    do :: receive() :: !is_sent(head) -> break od;
over:
    assert(arrived == sent);
    for (block : 0 .. BLOCKS - 1) { assert(state[block] == FREE) }
  }
}
