/* A model of holding, evicting and retiring one entry through one slot, for spin.
 *
 * A store to the slot waits in its thread's store buffer until the hardware, a lock or the heavy
 * fence drains it. The owner of the slot takes three holds; each ends on that thread, on another,
 * or as a counted reference. The slot is either the owner's first, or one that the owner's
 * releases put on a list of spares, from which it is taken without a look at it. Checked: the entry
 * is never disposed of while held, and exactly once in the end. Run it with tests/check-model. */
#define FLAW_NO_EVICTION_FENCE 1
#define FLAW_NO_RETIREMENT_FENCE 2
#define FLAW_NO_CLAIM_FENCE 3
#define FLAW_ANY_THREAD_ADDS_SPARES 4

#define OWNER 0
#define OTHER 1

bool live = true, held, claim, has_home, spare;
byte references = 1, disposals, users, finished;
bool last_stored[2];
chan buffer[2] = [6] of { bool };
chan handed_over = [3] of { bool };

#define held_as_seen_by(t) (len(buffer[t]) > 0 -> last_stored[t] : held)

inline store_held(t, value) { d_step { buffer[t]!value; last_stored[t] = value } }
inline drain(t) { atomic { do :: nempty(buffer[t]) -> buffer[t]?held :: empty(buffer[t]) -> break od } }

inline heavy_fence(left_out) {
  if :: flawed(left_out) :: else -> drain(OWNER); drain(OTHER) fi
}

inline drop() {
  atomic {
    references--;
    if :: references == 0 -> assert(users == 0); disposals++ :: else fi
  }
}

/* SlotKeeper::take_claim(), under its lock. */
inline take_claim() {
  atomic { if :: claim && !held -> claim = false; taken = true :: else -> taken = false fi }
  if :: taken -> drop() :: else fi
}

/* Hold::vacate() */
inline vacate(t) {
  if :: has_home && t == OWNER -> spare = true
     :: has_home && t != OWNER && flawed(FLAW_ANY_THREAD_ADDS_SPARES) -> spare = true
     :: else
  fi;
  store_held(t, false);
  if :: claim -> drain(t); take_claim() :: else fi
}

active proctype hardware() {
end:
  do :: buffer[OWNER]?held :: buffer[OTHER]?held od
}

/* Lookup::try_hit() */
active proctype owner() {
  byte round;
  bool taken;
  if :: has_home = true :: skip fi;
  for (round : 1 .. 3) {
    /* Hazards::take_spare(), or else the first slot or ThreadHazards::gather_spares() */
    atomic { spare || !held_as_seen_by(OWNER) -> spare = false }
    store_held(OWNER, true);
    if
    :: atomic { live -> users++; assert(disposals == 0) }
       if
       :: users--; vacate(OWNER)
       :: drain(OWNER); handed_over!true
       :: drain(OWNER); references++; vacate(OWNER); users--; drain(OWNER); drop()
       fi
    :: !live -> vacate(OWNER)
    fi
  }
  handed_over!false;
  finished++
}

active proctype other() {
  bool taken;
  do
  :: handed_over?true -> users--; vacate(OTHER)
  :: handed_over?false -> break
  od;
  finished++
}

/* Store::Edit::sweep(), and if that fails, retire() and collect_retired(). */
active proctype writer() {
  bool taken, idle;
  live = false;
  heavy_fence(FLAW_NO_EVICTION_FENCE);
  idle = !held;
  if
  :: idle && references == 1 -> drop()
  :: else ->
     live = true;
     live = false;
     heavy_fence(FLAW_NO_RETIREMENT_FENCE);
     if
     :: held ->
        d_step { references++; claim = true }
        heavy_fence(FLAW_NO_CLAIM_FENCE);
        take_claim()
     :: else
     fi;
     drop()
  fi;
  finished == 2;
  assert(disposals == 1)
}
