/* A model of one channel of a shared pool, and of recovery, for spin. tests/check-model runs it.
 *
 * Senders, receivers and a reclaimer may each die after any write to the pool; a death after a read
 * leaves the same bytes as one before it. A survivor then reclaims, takes the channel over and
 * drains it. All of them at once make millions of states, so `init` has smaller casts.
 *
 * Checked: each message that was sent is received or dropped once and in order, no block has two
 * users, no call reports damage, and every block is free in the end. A member may pause for any time
 * between two steps. Steps are sequentially consistent: the code makes each with acquire or release,
 * and never needs a store to precede a load of another word. */
#define FLAW_CLAIM_BEFORE_MARK 1
#define FLAW_CLAIM_BY_PLAIN_STORE 2
#define FLAW_ADVANCE_BEFORE_TAKE 3
#define FLAW_NO_SKIP_AT_TAKEOVER 4
#define FLAW_RECEIVER_IGNORES_POSITION 5
#define FLAW_RECLAIM_IGNORES_CELL 6
#define FLAW_RECLAIM_IGNORES_OFFSET 7
#define FLAW_RECLAIM_BY_PLAIN_STORE 8
#define FLAW_VACATE_BEFORE_FREEING 9
#define FLAW_TAKE_BY_PLAIN_STORE 10
#define FLAW_PASS_BY_PLAIN_STORE 11
#define FLAW_ONLY_THE_TAKER_PASSES 12
#define FLAW_EMPTY_GOES_TO_EACH_TAKER 13
#define FLAW_DROP_WITHOUT_TAKING 14

#define BLOCKS 3
#define NO_BLOCK 3 /* in the cell of an empty message */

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

/* The options of a cast */
byte depth = 2, empty_message = 255; /* its position */
bool shared, drops;

/* The kernel's file locks */
bool alive[SURVIVOR + 1];

/* The truth, which only assertions read. A block's user is a serial, or else one of these. */
#define NOBODY 0
#define IN_TRANSIT 7
byte user[BLOCKS], sent, arrived, running;

/* Each atomic step has one access to the pool's bytes, and the private work that follows it. */

inline join() { serial_of[id] = self; alive[self] = true }

/* Clearing what is private keeps the search small. */
inline end_member() {
  d_step {
    alive[self] = false;
    for (block : 0 .. BLOCKS - 1) {
      if :: user[block] == self -> user[block] = NOBODY :: else fi
    }
    id = 0; block = 0; position = 0; seen = 0; own_head = 0; dead = 0; taken = 0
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
#define seems_full (position - own_head >= depth)
#define claims_first flawed(FLAW_CLAIM_BEFORE_MARK)
#define larger(a, b) (a > b -> a : b)

inline set_state(word) { if :: block != NO_BLOCK -> state[block] = word :: else fi }
inline mark_block() { set_state(queued(id, position)) }

/* The sender's commit. Afterwards `seen` is what the compare-and-swap found. */
inline claim_cell() {
  if :: flawed(FLAW_CLAIM_BY_PLAIN_STORE) :: else -> seen = cell_lap[position % cells] fi;
  if
  :: found_vacant ->
     cell_lap[position % cells] = lap(position);
     block_at(position) = block;
     if :: block != NO_BLOCK -> user[block] = IN_TRANSIT :: else fi;
     assert(position == sent);
     sent++
  :: else
  fi
}

/* Ring::is_queued_at() */
#define is_queued_at(word, at) \
  (flawed(FLAW_RECEIVER_IGNORES_POSITION) -> is_queued(word) : is_queued(word) && position_of(word) == at)

inline count_arrival() { assert(position == arrived); arrived++ }

/* A taker's commit. Afterwards `seen` is FREE unless it has won. */
inline take_block() {
  if
  :: seen != FREE && (state[taken] == seen || flawed(FLAW_TAKE_BY_PLAIN_STORE)) ->
     assert(user[taken] == IN_TRANSIT);
     count_arrival();
     user[taken] = self;
     state[taken] = held(id)
  :: else -> seen = FREE
  fi
}

/* Ring::pass() */
inline pass() {
  if :: head == position || flawed(FLAW_PASS_BY_PLAIN_STORE) -> head = position + 1 :: else fi
}

/* ChannelEnd::take() of the entry at `position`, which names `taken`, and the end of the Block */
inline take() {
  if
  :: atomic { taken == NO_BLOCK ->
       if :: head == position || flawed(FLAW_EMPTY_GOES_TO_EACH_TAKER) -> count_arrival() :: else fi;
       pass()
     }
  :: atomic { taken != NO_BLOCK ->
       seen = (is_queued_at(state[taken], position) -> state[taken] : FREE)
     }
     atomic { if :: flawed(FLAW_ADVANCE_BEFORE_TAKE) -> pass() :: else -> take_block() fi; may_die() }
     atomic {
       if
       :: flawed(FLAW_ADVANCE_BEFORE_TAKE) -> take_block()
       :: flawed(FLAW_ONLY_THE_TAKER_PASSES) && seen == FREE
       :: else -> pass()
       fi;
       assert(seen != FREE || shared || drops); /* or else the receiver reports damage */
       assert(head > position);                 /* or else it would try this entry for ever */
       may_die()
     }
     atomic {
       if
       :: seen != FREE -> assert(user[taken] == self); user[taken] = NOBODY; state[taken] = FREE
       :: else
       fi
     }
  fi;
  atomic { taken = 0; seen = 0; position = 0 }
}

inline take_front() {
  position = head;
  if
  :: atomic { is_sent(position) -> taken = block_at(position) } take()
  :: atomic { !is_sent(position) -> position = 0 }
  fi
}

/* SenderState::push_over_oldest(), between two pushes. It may drop more than the code would. */
inline drop_oldest() {
  if
  :: atomic { flawed(FLAW_DROP_WITHOUT_TAKING) && is_sent(head) ->
       position = head; taken = block_at(head); seen = state[taken]
     }
     atomic { assert(user[taken] == IN_TRANSIT); take_block(); pass(); user[taken] = NOBODY; state[taken] = FREE }
  :: else -> take_front()
  fi
}

/* Ring::claim(). A block that finds the channel full is freed, unless the sender drops. */
inline push() {
  own_head = known_head;
  position = larger(tail, own_head);
  do
  :: seems_full ->
     d_step { own_head = head; position = larger(position, head) }
     known_head = own_head;
     if
     :: seems_full && drops -> own_head = 0; drop_oldest(); own_head = known_head; position = larger(tail, own_head)
     :: atomic { seems_full && !drops -> if :: block != NO_BLOCK -> free_block() :: else fi; break }
     :: else
     fi
  :: else ->
     seen = cell_lap[position % cells];
     if
     :: found_vacant ->
        atomic { if :: claims_first -> claim_cell() :: else -> mark_block() fi; may_die() }
        atomic { if :: claims_first -> mark_block() :: else -> claim_cell() fi; may_die() }
        if :: atomic { !found_vacant -> set_state(held(id)); may_die() } :: else fi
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

/* The rest of Pool::receiver(), once it has the lock and has found no live receiver in its way */
inline take_over() {
  if
  :: atomic { receiver != 0 && is_sent(head) && !flawed(FLAW_NO_SKIP_AT_TAKEOVER) ->
       position = head; taken = block_at(head)
     }
     if
     :: taken == NO_BLOCK || is_queued_at(state[taken], position)
     :: else -> atomic { pass(); may_die() }
     fi
  :: else
  fi;
  atomic { position = 0; taken = 0; receiver = (shared -> 0 : self); may_die() }
  atomic { lock = 0; may_die() }
}

inline receive() { is_sent(head) -> take_front(); atomic { may_die() } }

#define counts_as_dead(member) (dead >> (member) & 1)

/* state_after_death() and Ring::committed(). `seen` becomes FREE if the block is to be left alone. */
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

/* reclaim_dead(). The dead stay dead, so one look at them all loses no case. */
inline reclaim_dead() {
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

#define PRIVATE byte id = self, block, position, seen, own_head, dead, taken

/* Members `self` to `last`, each after the end of the one before */
proctype sending(byte self, last, messages) {
  PRIVATE;
  do
  :: atomic { self <= last -> id = (serial_of[SENDER] == 0 -> SENDER : LATE_SENDER); join() }
     do
     :: atomic { messages > 0 -> messages--;
          if :: sent == empty_message -> block = NO_BLOCK :: else -> allocate() fi;
          may_die()
        }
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
  reclaim_dead();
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
       cells = 1; depth = 1;
       run sending(SENDER, SENDER, 2); run sending(LATE_SENDER, LATE_SENDER, 1);
       run draining(SURVIVOR)
    :: /* Shared receivers race for blocks, and for an empty message. */
       shared = true;
       if :: empty_message = 0 :: empty_message = 1 :: skip fi;
       run sending(SENDER, SENDER, 2);
       run receiving(RECEIVER, RECEIVER); run receiving(LATE_RECEIVER, LATE_RECEIVER)
    :: /* A sender drops the block that a receiver is taking, and either is reclaimed. */
       drops = true; depth = 1;
       run sending(SENDER, SENDER, 2);
       run receiving(RECEIVER, RECEIVER); run reclaiming(RECLAIMER)
    fi;
    running = 3
  }
  atomic {
    running == 0;
    reclaim_dead();
    take_over();
    do :: receive() :: !is_sent(head) -> break od;
over:
    assert(arrived == sent);
    for (block : 0 .. BLOCKS - 1) { assert(state[block] == FREE) }
  }
}
