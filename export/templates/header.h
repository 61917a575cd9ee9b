/* A model that anyshape exported for @built_for.
 *
@description
 */
#ifndef ANYSHAPE_MODEL_@{net}_H
#define ANYSHAPE_MODEL_@{net}_H

#include <stddef.h>
#include <stdint.h>

@dlpack

#ifndef ANYSHAPE_ABI
#define ANYSHAPE_ABI @abi
/* Each function that returns an int gives one of these. */
enum anyshape_status {
  ANYSHAPE_OK,
  ANYSHAPE_INPUT_ERROR,     /* a wrong type, rank or argument */
  ANYSHAPE_SHAPE_ERROR,     /* sizes that do not fit the model or each other */
  ANYSHAPE_EXECUTION_ERROR, /* an index out of range, or another check of values */
  ANYSHAPE_MODEL_ERROR,     /* missing, truncated, damaged or foreign weights */
  ANYSHAPE_UNSUPPORTED,     /* this CPU lacks an instruction set */
  ANYSHAPE_NO_MEMORY,
  ANYSHAPE_CANCELLED
};
#elif ANYSHAPE_ABI != @abi
#error "two models were exported with different versions of the C interface"
#endif

#define @{NET}_INPUTS @inputs
#define @{NET}_OUTPUTS @outputs
#define @{NET}_STATES @states

#ifdef __cplusplus
extern "C" {
#endif

typedef struct @net @net;
typedef struct @{net}_session @{net}_session;

/* Reads the weights and checks them. With 0 threads it takes the number given at export, or else
 * one for each core that the process may use. A failure leaves *model NULL. */
int @{net}_open(const char *weights_path, int threads, @net **model);

/* The same on a file's bytes, which are neither copied nor checksummed. They must stay as they
 * are until the model and its sessions are closed. Align them to 8 bytes, or better to 64. */
int @{net}_open_memory(const void *weights, size_t bytes, int threads, @net **model);

/* Takes @{NET}_INPUTS tensors with any strides, and gives @{NET}_OUTPUTS dense ones, or as many
 * NULLs if it fails. Free each with output->deleter(output); it may outlive the model.
 * Many threads may run one model at once. */
int @{net}_run(@net *model, const DLTensor *inputs, DLManagedTensor **outputs);

/* Makes `count` calls, whose tensors follow each other in `inputs` and `outputs`. `sessions` is
 * NULL, or has a different session for each call; a NULL among them is a call of @{net}_run. If a
 * call fails, no output is given and no session changes. A ragged model runs the calls as one. */
int @{net}_map(@net *model, size_t count, const DLTensor *inputs,
    @{net}_session *const *sessions, DLManagedTensor **outputs);

/* Stops the calls that are running, after their current kernel. A signal handler may call it. */
void @{net}_cancel(@net *model);

/* Starts the random numbers of the next calls from `seed`. No call may be running. */
void @{net}_seed(@net *model, int64_t seed);

/* No call may be running. Open sessions stay usable. */
void @{net}_close(@net *model);

/* The message of this thread's last failure, until its next one. */
const char *@{net}_error(void);

/* A session keeps the model's states between calls. `state` is NULL, or has @{NET}_STATES
 * pointers. A state without one starts as in the model, or as zeros with no rows. */
int @{net}_session_open(@net *model, const DLTensor *const *state, @{net}_session **session);

/* Takes and gives the tensors that are no state. A failure leaves the session as it was. */
int @{net}_session_run(@{net}_session *session, const DLTensor *inputs, DLManagedTensor **outputs);

/* Gives a copy of each of the @{NET}_STATES states. */
int @{net}_session_state(@{net}_session *session, DLManagedTensor **state);

/* Goes back to the state that the session began with, or else to `state`. */
int @{net}_session_reset(@{net}_session *session, const DLTensor *const *state);

/* Goes back to when the states that grow had `length` rows. */
int @{net}_session_truncate(@{net}_session *session, int64_t length);

/* Gives a session that goes on alone from the same state. */
int @{net}_session_copy(@{net}_session *session, @{net}_session **copy);

void @{net}_session_close(@{net}_session *session);

#ifdef __cplusplus
}
#endif
#endif
