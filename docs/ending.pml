/* A Spin model of duplicates that race a cast's ending, under READ COMMITTED.
 *
 *   spin -run ending.pml                    errors: 0
 *   spin -DONE_STATEMENT -run ending.pml    the cast runs twice
 *
 * Three consumers each have a copy of one cast. An ending deletes the cast's
 * unfinished row and appends an ended one. An insert that meets a row which an open
 * transaction has written or deleted waits for that transaction. A statement reads
 * what was committed when it began. Any transaction may be rolled back. */

bool unfinished, ended; /* committed */
bool locked;            /* an open transaction has inserted or deleted the row */
byte runs;

active [3] proctype consumer() {
  bool sawEnding;
claim:
#ifdef ONE_STATEMENT
  sawEnding = ended; /* insert ... where not exists (an ending) */
#endif
  atomic {
    !locked ->
    if
    :: unfinished -> goto finished /* it belongs to another consumer */
    :: else -> locked = true
    fi
  }
#ifndef ONE_STATEMENT
  sawEnding = ended; /* find_endings */
#endif
  if
  :: atomic { locked = false; goto claim }                 /* rolled back */
  :: atomic { sawEnding -> locked = false; goto finished } /* the claim is taken back */
  :: atomic { !sawEnding -> unfinished = true; locked = false }
  fi;

  runs++;
  assert(runs == 1);

ending:
  atomic { !locked -> locked = true }
  if
  :: atomic { locked = false; goto ending } /* rolled back */
  :: atomic { unfinished = false; ended = true; locked = false }
  fi;
finished:
  skip
}
