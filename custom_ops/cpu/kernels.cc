// Compiled once for each instruction set.
#include "cpu/activation.h"
#include "cpu/lrn.h"
#include "cpu/maxout.h"
#include "cpu/maxout_pool.h"
#include "cpu/maxpool.h"

namespace ortact::cpu::ORTACT_ISA {

// A constant: code that ran at load time could use instructions that the processor lacks.
extern constexpr Backend kBackend = {ORTACT_ISA_NAME,
                                     {&activation, &maxout, &lrn, &maxout_pool, &maxpool_grad}};

}  // namespace ortact::cpu::ORTACT_ISA
