/* A model of one message of three blocks, for spin: format/parts.hpp, and its recovery.
 *
 * The sender, a taker, and another taker or a reclaimer may each die after any write to the pool.
 * Meanwhile a survivor allocates what is free, and in the end it reclaims and drains.
 *
 * Checked: the message arrives whole and once if it was sent, no block has two users, and every
 * block is free in the end. */
#define FLAW_COMMIT_BEFORE_LINKING 1
#define FLAW_NO_UNLINKING_AFTER_FAILURE 2
#define FLAW_TAKER_FREES_FROM_THE_LAST 3
#define FLAW_RECLAIM_SKIPS_PARTS 4
#define FLAW_RECLAIM_IGNORES_COMMIT 5
#define FLAW_RECLAIM_BY_PLAIN_STORE 6
#define FLAW_PARTS_OF_THE_LIVING_ARE_FREED 7

#define LAST 2
#define SENDER 1
#define TAKER 2
#define OTHER_TAKER 3
#define RECLAIMER 4
#define SURVIVOR 5

/* State words. A part leads to the block after it. */
#define FREE 0
#define held(id) (id)
#define QUEUED 6
#define PART 7
#define member_of(word) ((word) == QUEUED -> SENDER : (word))

byte state[LAST + 1] = held(SENDER);
bool is_sent, is_passed;
bool dead[SURVIVOR + 1];

/* The truth, which only assertions read */
#define NOBODY 0
#define IN_TRANSIT 6
byte user[LAST + 1] = SENDER, arrived, running = 4;

#define PRIVATE byte block, at, seen, known_dead
#define counts_as_dead(word) ((word) != FREE && (word) != PART && (known_dead >> member_of(word) & 1))
#define is_lost(block) (user[block] != IN_TRANSIT && dead[user[block]])

inline may_die() {
  if :: skip :: self != SURVIVOR -> dead[self] = true; block = 0; at = 0; seen = 0; goto over fi
}

inline free_block(which) { assert(user[which] == self); user[which] = NOBODY; state[which] = FREE }

inline link_parts() {
  atomic { state[1] = PART; may_die() }
  atomic { state[0] = PART; may_die() }
}

/* Ring::discard(). A receiver makes the same writes, and frees later. */
inline take() {
  if
  :: is_sent && !is_passed ->
     do :: atomic { seen = state[at]; if :: seen == PART -> at++ :: else -> break fi } od;
     atomic {
       if
       :: seen == QUEUED && state[at] == QUEUED ->
          state[at] = held(self); arrived++;
          for (block : 0 .. LAST) { assert(user[block] == IN_TRANSIT); user[block] = self }
       :: else -> seen = FREE
       fi;
       assert(arrived == 1); block = 0; may_die()
     }
     atomic { is_passed = true; may_die() }
     do
     :: atomic { seen != FREE && block <= LAST ->
          at = (flawed(FLAW_TAKER_FREES_FROM_THE_LAST) -> LAST - block : block);
          state[at] = held(self); may_die()
        }
        atomic { free_block(at); block++; may_die() }
     :: else -> break
     od
  :: else
  fi;
  atomic { block = 0; at = 0; seen = 0 }
}

#define committed (is_sent && !is_passed && !flawed(FLAW_RECLAIM_IGNORES_COMMIT))

/* PartsOfTheDead::unlink() for `block`. Afterwards `seen` is FREE unless a dead member has it. */
inline unlink() {
  at = block;
  do :: atomic { seen = state[at]; if :: seen == PART -> at++ :: else -> break fi } od;
  if
  :: atomic { at == block || !counts_as_dead(seen) ->
       seen = (at != block && flawed(FLAW_PARTS_OF_THE_LIVING_ARE_FREED) && known_dead & 2 -> SENDER : FREE)
     }
  :: atomic { at != block && counts_as_dead(seen) && seen == QUEUED ->
       if :: committed -> seen = FREE :: else fi
     }
     atomic {
       if
       :: seen == QUEUED && (state[at] == QUEUED || flawed(FLAW_RECLAIM_BY_PLAIN_STORE)) ->
          state[at] = held(SENDER); seen = held(SENDER); may_die()
       :: else -> seen = FREE
       fi
     }
  :: else
  fi;
  at = block;
  do
  :: atomic { seen != FREE && state[at] == PART -> state[at] = seen; at++; may_die() }
  :: else -> break
  od
}

/* reclaim_dead() */
inline reclaim() {
  d_step { for (at : SENDER .. RECLAIMER) { known_dead = known_dead | dead[at] << at } }
  for (block : 0 .. LAST - 1) { if :: flawed(FLAW_RECLAIM_SKIPS_PARTS) :: else -> unlink() fi }
  for (block : 0 .. LAST) {
    seen = state[block];
    if :: seen == QUEUED && committed -> seen = FREE :: else fi;
    atomic {
      if
      :: counts_as_dead(seen) && state[block] == seen ->
         assert(is_lost(block)); user[block] = NOBODY; state[block] = FREE; may_die()
      :: else
      fi
    }
  }
  atomic { block = 0; at = 0; seen = 0; known_dead = 0 }
}

proctype sending(byte self) {
  PRIVATE;
  if :: flawed(FLAW_COMMIT_BEFORE_LINKING) :: else -> link_parts() fi;
  atomic { state[LAST] = QUEUED; may_die() }
  if
  :: atomic { is_sent = true; for (block : 0 .. LAST) { user[block] = IN_TRANSIT } may_die() }
     if :: flawed(FLAW_COMMIT_BEFORE_LINKING) -> link_parts() :: else fi
  :: /* Another sender has the cell, and then the channel is full. */
     atomic { state[LAST] = held(self); may_die() }
     for (block : 0 .. LAST - 1) {
       atomic {
         if :: flawed(FLAW_NO_UNLINKING_AFTER_FAILURE) :: else -> state[block] = held(self) fi;
         may_die()
       }
     }
     atomic { free_block(LAST); dead[self] = true }
  fi;
over:
  running--
}

proctype taking(byte self) {
  PRIVATE;
  take();
over:
  running--
}

proctype reclaiming(byte self) {
  PRIVATE;
  reclaim();
over:
  atomic { known_dead = 0; running-- }
}

proctype allocating(byte self) {
  byte block;
  atomic {
    select (block : 0 .. LAST);
    if
    :: state[block] == FREE -> assert(user[block] == NOBODY); user[block] = self; state[block] = held(self)
    :: else
    fi;
    running--
  }
}

init {
  byte self = SURVIVOR;
  PRIVATE;
  atomic {
    run sending(SENDER); run taking(TAKER); run allocating(SURVIVOR);
    if :: run taking(OTHER_TAKER) :: run reclaiming(RECLAIMER) fi
  }
  atomic {
    running == 0;
    reclaim();
    take();
over:
    assert(arrived == is_sent);
    for (block : 0 .. LAST) { assert(state[block] == (user[block] == self -> held(self) : FREE)) }
  }
}
