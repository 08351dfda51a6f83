/* A model of how the receivers of a channel are woken, for spin. tests/check-model runs it.
 *
 * Nobody dies here and no sleep times out, so a lost wake-up shows: once nothing can move, a message
 * waits while a receiver sleeps. The first cast has shared receivers in receive(), which are woken
 * one at a time; senders that wait for room do the same. The second has a receiver in poll(). */
#define FLAW_WOKEN_FORGETS_THE_OTHERS 1
#define FLAW_WOKEN_DOES_NOT_WAKE_THE_NEXT 2
#define FLAW_NO_LOOK_AFTER_PREPARING 3
#define FLAW_NO_LOOK_AFTER_ARMING 4
#define FLAW_DRAIN_AFTER_ARMING 5

#define RECEIVERS 3

byte queued, event; /* the event's low bit: somebody waits */
bool asleep[RECEIVERS];
bool armed, polls;
byte armings, pipe;

inline prepare_wait() { atomic { event = event | 1; seen = event } }

inline notify_one() {
  if
  :: atomic { event % 2 == 1 -> seen = event }
     if :: atomic { event == seen -> event++; seen = 0; wakes = true } :: atomic { event != seen -> seen = 0 } fi
  :: else
  fi;
  if
  :: atomic { wakes ->
     wakes = false;
     if
     :: asleep[0] -> asleep[0] = false
     :: asleep[1] -> asleep[1] = false
     :: asleep[2] -> asleep[2] = false
     :: else
     fi }
  :: else
  fi
}

/* PollerPipes::raise_armed() */
inline raise_armed() {
  do
  :: atomic { armed -> seen = armings }
     if :: queued == 0 -> break :: else fi;
     if :: atomic { armed && armings == seen -> armed = false } pipe++; break :: else fi
  :: else -> break
  od
}

proctype sending(byte messages) {
  byte seen;
  bool wakes;
  do
  :: atomic { messages > 0 -> messages--; queued++ }
     if :: polls -> raise_armed() :: else -> notify_one() fi
  :: else -> break
  od
}

/* ReceiverState::await_block(). It takes one message, and is busy with that from then on. */
proctype receiving(byte self) {
  byte seen;
  bool wakes;
  do
  :: atomic { queued > 0 -> queued--; break }
  :: else ->
     prepare_wait();
     if :: atomic { queued > 0 && !flawed(FLAW_NO_LOOK_AFTER_PREPARING) -> queued--; seen = 0; break } :: else fi;
     atomic { asleep[self] = (event == seen); seen = 0 }
end: !asleep[self]
  od;
  if :: flawed(FLAW_WOKEN_FORGETS_THE_OTHERS) :: else -> event = event | 1 fi;
  if :: queued > 0 && !flawed(FLAW_WOKEN_DOES_NOT_WAKE_THE_NEXT) -> notify_one() :: else fi
}

/* A loop of poll() and receive(), with Notifier::settle(). Its thread is left out. */
proctype polling() {
  bool received;
end:
  do
  :: pipe > 0 ->
     atomic { received = (queued > 0); queued = queued - received }
     if
     :: queued == 0 ->
        if :: (!received || !armed) && !flawed(FLAW_DRAIN_AFTER_ARMING) -> pipe = 0 :: else fi;
        atomic { armed = true; armings = (armings + 1) % 8 }
        if :: flawed(FLAW_DRAIN_AFTER_ARMING) -> pipe = 0 :: else fi;
        if
        :: queued > 0 && !flawed(FLAW_NO_LOOK_AFTER_ARMING) ->
           if :: atomic { armed -> armed = false } pipe++ :: else fi
        :: else
        fi
     :: else
     fi
  od
}

init {
  atomic {
    if
    :: run sending(3); run receiving(0); run receiving(1); run receiving(2)
    :: polls = true; armed = true; run sending(2); run sending(1); run polling()
    fi
  }
  timeout -> assert(queued == 0)
}
